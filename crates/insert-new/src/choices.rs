//! The values that the options of a policy can take.

use std::fmt;

use insert_new_common::{invalid, names};

use crate::Result;

macro_rules! choices {
    ($(#[$doc:meta])* $name:ident { $($(#[$attribute:meta])* $variant:ident = $text:literal,)* }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$attribute])* $variant,)*
        }

        impl Choice for $name {
            const ALL: &[Self] = &[$(Self::$variant),*];
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(match self { $(Self::$variant => $text,)* })
            }
        }
    };
}

choices! {
    /// What happens to a new key that repeats within the batch.
    Duplicates {
        /// Store every row.
        #[default]
        Preserve = "preserve",
        /// Fail the statement.
        Reject = "reject",
        /// Keep one of identical rows, and fail if they differ.
        Distinct = "distinct",
        /// Keep the row that `SEQUENCE BY` puts first.
        First = "first",
        /// Keep the row that `SEQUENCE BY` puts last.
        Last = "last",
        /// Keep any one row.
        Any = "any",
    }
}

choices! {
    /// What happens to a row whose key is stored with other values.
    Conflicts {
        /// Skip it without comparing.
        #[default]
        Skip = "skip",
        /// Fail the statement.
        Reject = "reject",
        /// Set it aside in the quarantine table.
        Quarantine = "quarantine",
    }
}

choices! {
    /// Whether a key may hold NULL.
    NullKeys {
        /// It may, and NULL equals NULL.
        #[default]
        Match = "match",
        /// Such a row is invalid.
        Reject = "reject",
    }
}

choices! {
    /// What happens to a row that does not fit the table or, as `invalid_files`, to a file that cannot be read.
    InvalidRows {
        /// Fail the statement.
        #[default]
        Reject = "reject",
        /// Set it aside in the quarantine table.
        Quarantine = "quarantine",
    }
}

choices! {
    /// How far a statement may shape its target.
    SchemaEvolution {
        /// Create a missing table, and never change one.
        #[default]
        CreateOnly = "create_only",
        /// Never create or change a table.
        Reject = "reject",
        /// Also add new nullable columns.
        Additive = "additive",
    }
}

choices! {
    /// What happens when another writer commits first.
    Concurrency {
        /// Drop the keys that it took, and try again.
        #[default]
        Retry = "retry",
        /// Fail the statement.
        Reject = "reject",
    }
}

choices! {
    /// What happens when the query gives no rows.
    EmptySource {
        /// Succeed.
        #[default]
        Allow = "allow",
        /// Fail the statement.
        Reject = "reject",
    }
}

pub(crate) trait Choice: Copy + fmt::Display + 'static {
    const ALL: &[Self];

    fn names() -> Vec<String> {
        Self::ALL.iter().map(Self::to_string).collect()
    }

    fn parse(option: &str, value: &str) -> Result<Self> {
        let found = Self::ALL.iter().find(|choice| value.eq_ignore_ascii_case(&choice.to_string()));
        found.copied().ok_or_else(|| {
            let valid = names::choices(value, Self::names());
            match value.to_lowercase().as_str() {
                "overwrite" | "update" | "upsert" | "replace" | "merge" | "rebuild" => invalid!(
                    "{option} = '{value}' would change stored rows, which INSERT NEW never does; {valid}"
                ),
                _ => invalid!("unknown value '{value}' for {option}; {valid}"),
            }
        })
    }
}

impl Choice for bool {
    const ALL: &[Self] = &[false, true];
}

/// The value of `max_invalid_rows`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum RowLimit {
    Count(u64),
    Percent(f64),
}

impl RowLimit {
    pub(crate) fn parse(option: &str, value: &str) -> Result<Self> {
        let limit = match value.strip_suffix('%') {
            Some(percent) => {
                percent.trim().parse().ok().filter(|it| (0.0..=100.0).contains(it)).map(Self::Percent)
            }
            None => value.parse().ok().map(Self::Count),
        };
        limit.ok_or_else(|| {
            invalid!(
                "'{value}' is no value for {option}; give a count such as 100, or a share such as '2.5%'"
            )
        })
    }

    pub(crate) fn allows(self, rows: u64, of_all: u64) -> bool {
        match self {
            Self::Count(count) => rows <= count,
            Self::Percent(percent) => rows as f64 * 100.0 <= percent * of_all as f64,
        }
    }
}

impl fmt::Display for RowLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Count(count) => write!(f, "{count}"),
            Self::Percent(percent) => write!(f, "{percent}%"),
        }
    }
}
