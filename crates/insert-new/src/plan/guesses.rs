//! Types that were guessed from a file. They are permanent once they create a column.

use arrow::datatypes::Schema;
use itertools::Itertools;

use crate::delta::Definition;
use crate::error::invalid;
use crate::exec::type_name;
use crate::hooks::Basis;
use crate::{Result, names};

/// A column of the query that no column of the table stood for when the query was planned.
#[derive(Debug, Clone)]
pub(crate) struct Guess {
    pub column: usize,
    pub basis: Basis,
}

/// What to tell the user once the columns exist. `source` has them under their new names.
pub(crate) fn notice<'a>(
    guesses: impl IntoIterator<Item = &'a Guess>,
    source: &Schema,
) -> Result<Option<String>> {
    let mut shown = Vec::new();
    for Guess { column, basis } in guesses {
        let (field, function) = (source.field(*column), basis.function);
        if !basis.has_rows {
            return Err(invalid!(
                "'{}' has no rows to tell the type of the new column {} by; load a file with rows first, create \
                 the table, or give every type, as in {function}(..., types => 'id BIGINT, name STRING')",
                basis.path,
                field.name()
            ));
        }
        shown.push((function, format!("{} {}", field.name(), type_name(field.data_type()))));
    }
    Ok(shown.first().map(|(function, _)| {
        format!(
            "these types were guessed from the file, and are now the table's: {}. To choose others, create the \
             table first, or start a new one from {function}(..., types => 'column TYPE, ...')",
            shown.iter().map(|(_, column)| column).unique().join(", ")
        )
    }))
}

/// A column that a rival has since created as text, and whose text the guess has changed: 1.50 into 1.5.
pub(super) fn overruled<'a>(
    guesses: &[Guess],
    source: &'a Schema,
    existing: &Definition,
) -> Option<&'a String> {
    let changed = guesses
        .iter()
        .filter(|guess| !guess.basis.is_verbatim)
        .map(|guess| source.field(guess.column).name());
    changed.into_iter().find(|name| {
        names::position(existing.names(), name).is_some_and(|at| existing.columns[at].data_type().is_string())
    })
}
