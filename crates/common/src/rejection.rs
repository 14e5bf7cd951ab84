//! What a rejected batch reports: the rule, how many rows broke it, and a few of them.

use std::fmt;

use itertools::Itertools;

/// Rows that broke one rule.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rejection {
    /// The path or URL of the table that they were meant for.
    pub table: String,
    /// The kind of rule.
    pub rule: Rule,
    /// The rule and its column, worded as in a quarantine table's `reason`.
    pub reason: String,
    /// How many rows broke it.
    pub rows: u64,
    /// The first few of them.
    pub examples: Vec<RejectedRow>,
    /// The table property that demands the rejection, if a statement cannot choose otherwise.
    pub table_property: Option<String>,
    /// Advice in place of the rule's own.
    way_out: Option<&'static str>,
}

/// The kinds of rule that a batch can break.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Rule {
    /// A value does not fit its column's type.
    Conversion,
    /// A `NOT NULL` column holds a NULL.
    NotNull,
    /// A `CHECK` constraint or an invariant does not hold.
    Check,
    /// A generated column differs from its expression.
    Generated,
    /// A key holds a NULL under `null_keys = 'reject'`.
    NullKeys,
    /// A new key repeats under `duplicates = 'reject'` or `'distinct'`.
    Duplicates,
    /// A present key comes with other values under `conflicts = 'reject'`.
    Conflicts,
    /// The query gave no rows under `empty_source = 'reject'`.
    EmptySource,
    /// A commit would repeat the table's primary key, or put NULL in it.
    PrimaryKey,
    /// More would be set aside than `max_invalid_rows` allows.
    MaxInvalidRows,
}

/// One row that broke a rule.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct RejectedRow {
    /// The row's key.
    pub key: Vec<ColumnValue>,
    /// The offending values. For a conflict, those that differ from the stored row.
    pub incoming: Vec<ColumnValue>,
    /// For a conflict, the stored values of the columns in `incoming`.
    pub stored: Vec<ColumnValue>,
}

/// A column's value in one row.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ColumnValue {
    /// The column's name.
    pub column: String,
    /// The value as SQL would spell it, cut short if long: `7`, `'ash'`, `NULL`.
    pub value: String,
}

impl Rejection {
    #[doc(hidden)]
    pub fn new(table: String, rule: Rule, reason: String, table_property: Option<String>) -> Self {
        Self { table, rule, reason, rows: 0, examples: Vec::new(), table_property, way_out: None }
    }

    #[doc(hidden)]
    pub fn advising(self, way_out: &'static str) -> Self {
        Self { way_out: Some(way_out), ..self }
    }
}

impl RejectedRow {
    /// The key, the incoming values and the stored values, each as pairs of a column and a value.
    #[doc(hidden)]
    pub fn new(parts: [Vec<(String, String)>; 3]) -> Self {
        let [key, incoming, stored] = parts
            .map(|values| values.into_iter().map(|(column, value)| ColumnValue { column, value }).collect());
        Self { key, incoming, stored }
    }
}

impl Rule {
    /// The rule as a word that never changes.
    pub fn code(self) -> &'static str {
        match self {
            Self::Conversion => "conversion",
            Self::NotNull => "not_null",
            Self::Check => "check",
            Self::Generated => "generated",
            Self::NullKeys => "null_keys",
            Self::Duplicates => "duplicates",
            Self::Conflicts => "conflicts",
            Self::EmptySource => "empty_source",
            Self::PrimaryKey => "primary_key",
            Self::MaxInvalidRows => "max_invalid_rows",
        }
    }

    /// The option that decides what becomes of rows that break this rule.
    #[doc(hidden)]
    pub fn option(self) -> &'static str {
        match self {
            Self::Duplicates | Self::Conflicts | Self::EmptySource | Self::MaxInvalidRows => self.code(),
            _ => "invalid_rows",
        }
    }

    fn way_out(self) -> &'static str {
        match self {
            Self::Duplicates => {
                "Remove the repeats, or choose which to keep with OPTIONS (duplicates = 'first', 'last' or 'any')."
            }
            Self::Conflicts => {
                "Correct the rows, or set OPTIONS (conflicts = 'skip' or 'quarantine'), or list the columns \
                 that may differ in ignore_columns."
            }
            Self::MaxInvalidRows => {
                "Check the source, or raise max_invalid_rows to see the rows in the quarantine."
            }
            Self::EmptySource => "Check the source, or set OPTIONS (empty_source = 'allow').",
            _ => {
                "Correct the rows, or set them aside with \
                 OPTIONS (invalid_rows = 'quarantine', quarantine_table = '<path>')."
            }
        }
    }
}

impl fmt::Display for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.rows {
            0 => writeln!(f, "{}", self.reason)?,
            1 => writeln!(f, "1 row rejected: {}", self.reason)?,
            rows => writeln!(f, "{rows} rows rejected: {}", self.reason)?,
        }
        for example in &self.examples {
            writeln!(f, "  {example}")?;
        }
        match &self.table_property {
            Some(property) => write!(
                f,
                "Nothing was committed. Correct the batch, or change the table property {property}."
            ),
            None => write!(f, "Nothing was committed. {}", self.way_out.unwrap_or(self.rule.way_out())),
        }
    }
}

impl fmt::Display for RejectedRow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "key ({})", self.key.iter().format(", "))?;
        for (index, incoming) in self.incoming.iter().enumerate() {
            f.write_str(if index == 0 { ": " } else { "; " })?;
            match self.stored.get(index) {
                Some(stored) => {
                    write!(f, "{} is stored as {}, incoming {}", stored.column, stored.value, incoming.value)?
                }
                None => write!(f, "{incoming}")?,
            }
        }
        Ok(())
    }
}

impl fmt::Display for ColumnValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} = {}", self.column, self.value)
    }
}

/// A value as a message shows it: at most `longest` characters of it, and harmless to a terminal.
#[doc(hidden)]
pub fn excerpt(text: &str, longest: usize) -> String {
    let printable = |c: char| if c.is_control() { c.escape_default().to_string() } else { c.to_string() };
    let shown: String = text.chars().take(longest).map(printable).collect();
    if text.chars().nth(longest).is_some() { shown + "..." } else { shown }
}
