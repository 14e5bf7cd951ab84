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
    /// What happens to a row that does not fit the table.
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
