//! Types that were guessed from a file. They are permanent once they create a column.

use arrow::datatypes::Schema;
use insert_new_common::{invalid, names};
use insert_new_delta::expression::type_name;
use insert_new_delta::metadata::TableMetadata;
use itertools::Itertools;

use crate::Result;
use crate::extension::Guess;

/// What to tell the user once the columns exist. `source` has them under their new names.
pub(crate) fn guess_notice<'a>(
    guesses: impl IntoIterator<Item = &'a Guess>,
    source: &Schema,
) -> Result<Option<String>> {
    let mut shown = Vec::new();
    for Guess { column, inference } in guesses {
        let field = source.field(*column);
        let function = inference.function;
        if !inference.has_rows {
            return Err(invalid!(
                "'{}' has no rows to tell the type of the new column {} by; load a file with rows first, create \
                 the table, or give every type, as in {function}(..., types => 'id BIGINT, name STRING')",
                inference.path,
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

/// Finds a column that a rival has since created as text, where the inferred type altered it: 1.50 into 1.5.
pub(super) fn overruled<'a>(
    guesses: &[Guess],
    source: &'a Schema,
    existing: &TableMetadata,
) -> Option<&'a String> {
    let changed = guesses
        .iter()
        .filter(|guess| !guess.inference.is_verbatim)
        .map(|guess| source.field(guess.column).name());
    changed.into_iter().find(|name| {
        names::position(existing.names(), name).is_some_and(|at| existing.columns[at].data_type().is_string())
    })
}
