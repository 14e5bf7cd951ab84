//! The keyword `DEFAULT` in `VALUES`.

use arrow::array::{Array, AsArray};
use arrow::datatypes::{DataType, Field};
use arrow::util::display::array_value_to_string;
use insert_new_common::{invalid, names};
use insert_new_delta::expression::Context;
use insert_new_delta::metadata::{GENERATION_EXPRESSION, IDENTITY_STEP};
use insert_new_delta::write::default_value;
use sqlparser::ast::{Expr, Query, SetExpr, Value};

use crate::Result;
use crate::extension::Destination;

/// The cells that say `DEFAULT`, each with its column's position in the query.
pub(super) fn default_cells(query: &mut Query) -> Vec<(usize, &mut Expr)> {
    let SetExpr::Values(values) = query.body.as_mut() else { return Vec::new() };
    let is_default = |cell: &Expr| matches!(cell, Expr::Identifier(word) if word.quote_style.is_none() && names::same(&word.value, "default"));
    let cells = values.rows.iter_mut().flat_map(|row| row.content.iter_mut().enumerate());
    cells.filter(|(_, cell)| is_default(cell)).collect()
}

/// Puts each column's default in the keyword's place. A column without one gets NULL.
pub(super) fn fill_defaults(
    cells: Vec<(usize, &mut Expr)>,
    destination: &Destination,
    context: Context,
) -> Result<()> {
    let Destination { columns, listed, .. } = destination;
    for (position, cell) in cells {
        let column = match listed {
            Some(listed) => listed
                .get(position)
                .and_then(|name| names::position(columns.iter().map(|it| it.name()), name)),
            None => Some(position),
        };
        *cell = Expr::value(match column.and_then(|column| columns.get(column)) {
            Some(column) => literal(column, context)?,
            None => Value::Null,
        });
    }
    Ok(())
}

/// As text where it can be, which the table's conversion reads back exactly.
fn literal(column: &Field, context: Context) -> Result<Value> {
    let refused = || {
        invalid!(
            "DEFAULT cannot stand for column {}; list the other columns after the target, and leave it out",
            column.name()
        )
    };
    if [GENERATION_EXPRESSION, IDENTITY_STEP].iter().any(|key| column.metadata().contains_key(*key)) {
        return Err(refused());
    }
    let Some(value) = default_value(column, context)?.filter(|value| value.logical_null_count() == 0) else {
        return Ok(Value::Null);
    };
    Ok(match value.data_type() {
        nested if nested.is_nested() => return Err(refused()),
        DataType::Boolean => Value::Boolean(value.as_boolean().value(0)),
        DataType::BinaryView => Value::HexStringLiteral(array_value_to_string(&value, 0)?),
        _ => Value::SingleQuotedString(array_value_to_string(&value, 0)?),
    })
}
