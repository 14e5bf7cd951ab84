//! The write policy: one typed value, settled from table properties, `OPTIONS` and `SET`.

use std::collections::{BTreeMap, HashMap};
use std::fmt;

use insert_new_common::{invalid, names};
use itertools::Itertools;

use crate::Result;
use crate::choices::{Choice, RowLimit};
pub use crate::choices::{
    Concurrency, Conflicts, Duplicates, EmptySource, InvalidRows, NullKeys, SchemaEvolution,
};

/// Every option's name.
pub const OPTIONS: [&str; 13] = [
    "duplicates",
    "conflicts",
    "ignore_columns",
    "null_keys",
    "invalid_rows",
    "invalid_files",
    "max_invalid_rows",
    "quarantine_table",
    "schema_evolution",
    "concurrency",
    "empty_source",
    "dry_run",
    "user_metadata",
];

/// Each option with its values, the default first. One that takes any text has none.
pub fn option_values() -> impl Iterator<Item = (&'static str, Vec<String>)> {
    OPTIONS.into_iter().map(|option| (option, values_of(option)))
}

fn values_of(option: &str) -> Vec<String> {
    match option {
        "duplicates" => Duplicates::names(),
        "conflicts" => Conflicts::names(),
        "null_keys" => NullKeys::names(),
        "invalid_rows" | "invalid_files" => InvalidRows::names(),
        "schema_evolution" => SchemaEvolution::names(),
        "concurrency" => Concurrency::names(),
        "empty_source" => EmptySource::names(),
        "dry_run" => bool::names(),
        _ => Vec::new(),
    }
}

/// The table property that pins `KEYS`.
pub const KEYS_PROPERTY: &str = "insertNew.keys";
/// The table property that lists the columns of the primary key.
pub const PRIMARY_KEY_PROPERTY: &str = "insertNew.primaryKey";
pub const PROPERTY_PREFIX: &str = "insertNew.";

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Policy {
    pub duplicates: Duplicates,
    pub conflicts: Conflicts,
    pub ignore_columns: Vec<String>,
    pub null_keys: NullKeys,
    pub invalid_rows: InvalidRows,
    pub invalid_files: InvalidRows,
    pub max_invalid_rows: Option<RowLimit>,
    pub quarantine_table: Option<String>,
    pub schema_evolution: SchemaEvolution,
    pub concurrency: Concurrency,
    pub empty_source: EmptySource,
    pub dry_run: bool,
    pub user_metadata: Option<String>,
    /// The table properties that set any of these.
    pub properties: Vec<String>,
}

impl Policy {
    /// Table properties come first, then the statement's options, then the session's settings.
    pub fn settle(
        properties: &HashMap<String, String>,
        statement: &[(String, String)],
        session: &BTreeMap<String, String>,
    ) -> Result<Self> {
        let mut policy = Self::default();
        for (name, value) in session {
            policy.set(name, value)?;
        }
        if let Some((name, _)) = statement.iter().duplicates_by(|(name, _)| name.to_lowercase()).next() {
            return Err(invalid!("option {name} is given twice; keep one"));
        }
        for (name, value) in statement {
            policy.set(name, value)?;
        }
        for (property, value) in properties.iter().sorted() {
            let Some(option) = option_of(property) else { continue };
            let asked = policy.clone();
            if names::same(option, "dry_run") {
                return Err(invalid!("{property} cannot be a table property; remove it from the table"));
            }
            policy.set(option, value).map_err(|error| invalid!("table property {property}: {error}"))?;
            let stated = statement.iter().find(|(name, _)| names::same(name, option));
            if let Some((name, stated)) = stated.filter(|_| asked != policy) {
                return Err(invalid!(
                    "{name} = '{stated}' contradicts the table's rule {property} = '{value}'; \
                     leave the option out, or change the table property"
                ));
            }
            policy.properties.push(property.clone());
        }
        if policy.duplicates == Duplicates::Preserve
            && names::position(properties.keys(), PRIMARY_KEY_PROPERTY).is_some()
        {
            let is_stated = statement.iter().any(|(name, _)| names::same(name, "duplicates"));
            if is_stated || policy.property_of("duplicates").is_some() {
                return Err(invalid!(
                    "duplicates = 'preserve' could repeat the table's primary key; \
                     use 'distinct', 'reject', 'first', 'last' or 'any'"
                ));
            }
            policy.duplicates = Duplicates::Distinct;
        }
        let limits_rows = statement.iter().any(|(name, _)| names::same(name, "max_invalid_rows"));
        if limits_rows && policy.max_invalid_rows.is_some() && !policy.quarantines() {
            return Err(invalid!(
                "max_invalid_rows has no effect, since nothing is set aside; add OPTIONS (invalid_rows = 'quarantine')"
            ));
        }
        if policy.quarantines() && policy.quarantine_table.is_none() {
            return Err(invalid!(
                "'quarantine' needs a place for the rows; add OPTIONS (quarantine_table = '<path>')"
            ));
        }
        Ok(policy)
    }

    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        match name.to_lowercase().as_str() {
            "duplicates" => self.duplicates = Choice::parse(name, value)?,
            "conflicts" => self.conflicts = Choice::parse(name, value)?,
            "ignore_columns" => {
                self.ignore_columns = names::split(&value.to_lowercase()).into_iter().sorted().collect()
            }
            "null_keys" => self.null_keys = Choice::parse(name, value)?,
            "invalid_rows" => self.invalid_rows = Choice::parse(name, value)?,
            "invalid_files" => self.invalid_files = Choice::parse(name, value)?,
            "max_invalid_rows" => {
                self.max_invalid_rows =
                    (!value.is_empty()).then(|| RowLimit::parse(name, value)).transpose()?
            }
            "user_metadata" => self.user_metadata = Some(value.to_owned()).filter(|v| !v.is_empty()),
            "quarantine_table" => self.quarantine_table = Some(value.to_owned()).filter(|v| !v.is_empty()),
            "schema_evolution" => self.schema_evolution = Choice::parse(name, value)?,
            "concurrency" => self.concurrency = Choice::parse(name, value)?,
            "empty_source" => self.empty_source = Choice::parse(name, value)?,
            "dry_run" => self.dry_run = Choice::parse(name, value)?,
            other => {
                let valid = names::choices(name, OPTIONS);
                let in_parts =
                    ["commit", "atomic", "partial", "chunk"].iter().any(|word| other.contains(word));
                let note =
                    if in_parts { " (a statement commits once, whole, and never in parts)" } else { "" };
                return Err(invalid!("unknown option {name}{note}; {valid}"));
            }
        }
        Ok(())
    }

    /// Each option with its value, in the order of [`OPTIONS`].
    pub fn entries(&self) -> impl Iterator<Item = (&'static str, String)> {
        OPTIONS.into_iter().zip([
            self.duplicates.to_string(),
            self.conflicts.to_string(),
            self.ignore_columns.join(","),
            self.null_keys.to_string(),
            self.invalid_rows.to_string(),
            self.invalid_files.to_string(),
            self.max_invalid_rows.map(|limit| limit.to_string()).unwrap_or_default(),
            self.quarantine_table.clone().unwrap_or_default(),
            self.schema_evolution.to_string(),
            self.concurrency.to_string(),
            self.empty_source.to_string(),
            self.dry_run.to_string(),
            self.user_metadata.clone().unwrap_or_default(),
        ])
    }

    /// The table property that sets `option`, if one does.
    pub fn property_of(&self, option: &str) -> Option<&String> {
        self.properties
            .iter()
            .find(|property| option_of(property).is_some_and(|set| names::same(set, option)))
    }

    pub fn quarantines(&self) -> bool {
        self.quarantines_rows() || self.invalid_files == InvalidRows::Quarantine
    }

    pub fn quarantines_rows(&self) -> bool {
        self.invalid_rows == InvalidRows::Quarantine || self.conflicts == Conflicts::Quarantine
    }

    /// Whether only one row of a repeated key is stored.
    pub fn drops_repeats(&self) -> bool {
        !matches!(self.duplicates, Duplicates::Preserve | Duplicates::Reject)
    }

    pub fn ignores(&self, column: &str) -> bool {
        names::position(&self.ignore_columns, column).is_some()
    }
}

/// The option that a table property sets, if it sets one.
fn option_of(property: &str) -> Option<&str> {
    let (prefix, option) = property.split_at_checked(PROPERTY_PREFIX.len())?;
    let lists_keys = names::position([KEYS_PROPERTY, PRIMARY_KEY_PROPERTY], property).is_some();
    (names::same(prefix, PROPERTY_PREFIX) && !lists_keys).then_some(option)
}

impl fmt::Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let set = self.entries().filter(|(_, value)| !value.is_empty());
        write!(f, "{}", set.map(|(name, value)| format!("{name}={value}")).format(", "))
    }
}
