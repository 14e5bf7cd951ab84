//! Keeps literals as they were written.
//!
//! DataFusion reads a fraction or a very long integer as a float and a timestamp as nanoseconds, and gives all
//! rows of `VALUES` one type. That can silently change a key: `('007'), (8)` would become 7 and 8.

use std::ops::ControlFlow;

use arrow::datatypes::{Decimal128Type, DecimalType};
use datafusion::sql::parser::Statement;
use insert_new_delta::expression::Digits;
use sqlparser::ast::{
    self, CastKind, DataType, ExactNumberInfo, Expr, Query, SelectItem, SetExpr, UnaryOperator, Value,
    ValueWithSpan, Values, VisitMut, VisitorMut,
};

use super::visit::visit_statement;

/// Gives a number that a float cannot hold, and a timestamp that nanoseconds cannot, a type that can.
pub(super) fn keep_digits(statement: &mut Statement) {
    struct Keeper;

    impl VisitorMut for Keeper {
        type Break = ();

        fn pre_visit_statement(&mut self, statement: &mut ast::Statement) -> ControlFlow<()> {
            if matches!(statement, ast::Statement::Set(_)) {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            }
        }

        /// One float would turn the long numbers of its column into floats too.
        fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
            let mut columns = Vec::new();
            gather_cells(&mut query.body, &mut columns);
            for column in columns.into_iter().filter(|column| column.iter().any(|cell| is_long(cell))) {
                let fits = fits_one_decimal(&column);
                column.into_iter().for_each(if fits { make_decimal } else { make_float });
            }
            ControlFlow::Continue(())
        }

        fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
            match expr {
                Expr::TypedString(typed) => widen_timestamp(&mut typed.data_type, &typed.value),
                Expr::Cast { expr, data_type, .. } => {
                    if let Expr::Value(value) = expr.as_ref() {
                        widen_timestamp(data_type, value);
                    }
                }
                _ if is_long(expr) => make_decimal(expr),
                _ => {}
            }
            ControlFlow::Continue(())
        }
    }
    let _ = visit_statement(statement, &mut Keeper);
}

/// Adds the cells of `VALUES`, and the items of each `SELECT` of a union, to the column that they fill.
fn gather_cells<'a>(body: &'a mut SetExpr, columns: &mut Vec<Vec<&'a mut Expr>>) {
    let mut add = |at: usize, cell: &'a mut Expr| {
        columns.resize_with(columns.len().max(at + 1), Vec::new);
        columns[at].push(cell);
    };
    match body {
        SetExpr::Values(values) => {
            let cells = values.rows.iter_mut().flat_map(|row| row.content.iter_mut().enumerate());
            cells.for_each(|(at, cell)| add(at, cell));
        }
        SetExpr::Select(select) => {
            for (at, item) in select.projection.iter_mut().enumerate() {
                if let SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } = item {
                    add(at, expr);
                }
            }
        }
        SetExpr::SetOperation { left, right, .. } => {
            gather_cells(left, columns);
            gather_cells(right, columns);
        }
        SetExpr::Query(query) => gather_cells(&mut query.body, columns),
        _ => {}
    }
}

fn is_long(cell: &Expr) -> bool {
    number(cell).is_some_and(|text| outgrows_float(&text))
}

fn fits_one_decimal(column: &[&mut Expr]) -> bool {
    let mut numbers = column.iter().filter_map(|cell| number(cell));
    let widest = numbers.try_fold((0, 0), |(whole, places): (u8, u8), text| {
        let (_, precision, scale) = Digits::parse(&text)?.to_narrowest_decimal()?;
        Some((whole.max(precision - scale.cast_unsigned()), places.max(scale.cast_unsigned())))
    });
    widest.is_some_and(|(whole, places)| whole + places <= 38)
}

fn make_float(cell: &mut Expr) {
    if let Some(text) = number(cell).filter(|text| outgrows_float(text)) {
        *cell = cast(Expr::value(Value::SingleQuotedString(text)), DataType::Double(ExactNumberInfo::None));
    }
}

/// Leaves alone what DataFusion reads as an integer.
fn make_decimal(cell: &mut Expr) {
    let text = number(cell).filter(|text| text.parse::<i64>().is_err() && text.parse::<u64>().is_err());
    if let Some((value, precision, scale)) =
        text.and_then(|text| Digits::parse(&text)?.to_narrowest_decimal())
    {
        let text = Value::SingleQuotedString(Decimal128Type::format_decimal(value, precision, scale));
        let decimal = DataType::Decimal(ExactNumberInfo::PrecisionAndScale(precision.into(), scale.into()));
        *cell = cast(Expr::value(text), decimal);
    }
}

fn widen_timestamp(data_type: &mut DataType, value: &ValueWithSpan) {
    if let (DataType::Timestamp(digits @ None, _), Value::SingleQuotedString(text)) =
        (data_type, &value.value)
        && outgrows_nanoseconds(text)
    {
        *digits = Some(6);
    }
}

pub(super) fn outgrows_nanoseconds(time: &str) -> bool {
    const YEARS: std::ops::RangeInclusive<u16> = 1678..=2261;
    time.split_once('-').is_some_and(|(year, _)| year.parse().is_ok_and(|year| !YEARS.contains(&year)))
}

fn cast(expr: Expr, data_type: DataType) -> Expr {
    Expr::Cast { kind: CastKind::Cast, expr: Box::new(expr), data_type, array: false, format: None }
}

/// Whether a decimal holds all of the digits of `number`, and a float does not.
pub(super) fn outgrows_float(number: &str) -> bool {
    /// A float holds any number of this many digits.
    const SAFE_DIGITS: usize = 15;
    if number.len() <= SAFE_DIGITS {
        return false;
    }
    let (Some(exact), Ok(float)) = (Digits::parse(number), number.parse::<f64>()) else { return false };
    exact.precision() <= 38 && Digits::parse(&format!("{float:e}")) != Some(exact)
}

/// Turns each column of `VALUES` that has no lossless common type into text.
pub(super) fn keep_mixed_values(query: &mut Query) {
    struct Keeper;

    impl VisitorMut for Keeper {
        type Break = ();

        fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
            if let SetExpr::Values(values) = query.body.as_mut() {
                keep_columns(values);
            }
            ControlFlow::Continue(())
        }
    }
    let _ = VisitMut::visit(query, &mut Keeper);
}

fn keep_columns(values: &mut Values) {
    for column in 0..values.rows.first().map_or(0, |row| row.content.len()) {
        let cells = || values.rows.iter().filter_map(|row| row.content.get(column));
        let is_text =
            |cell: &Expr| matches!(cell, Expr::Value(v) if matches!(v.value, Value::SingleQuotedString(_)));
        let is_mixed = (cells().any(is_text) && cells().any(may_be_number))
            || (cells().any(is_float_cast) && cells().filter_map(number).any(|text| outgrows_float(&text)));
        for cell in values.rows.iter_mut().filter_map(|row| row.content.get_mut(column)).filter(|_| is_mixed)
        {
            let text = number(cell)
                .map_or_else(|| cell.clone(), |text| Expr::value(Value::SingleQuotedString(text)));
            *cell = cast(text, DataType::Text);
        }
    }
}

fn number(cell: &Expr) -> Option<String> {
    match cell {
        Expr::Value(value) => {
            if let Value::Number(text, _) = &value.value {
                Some(text.replace('_', ""))
            } else {
                None
            }
        }
        Expr::UnaryOp { op: UnaryOperator::Minus, expr } if matches!(**expr, Expr::Value(_)) => {
            Some(format!("-{}", number(expr)?))
        }
        _ => None,
    }
}

/// Dates and timestamps do not count: text in a column of those is rightly parsed as one.
fn may_be_number(cell: &Expr) -> bool {
    match cell {
        Expr::Value(value) => matches!(value.value, Value::Number(..)),
        Expr::Cast { data_type, .. } => !matches!(data_type, DataType::Date | DataType::Timestamp(..)),
        other => matches!(
            other,
            Expr::UnaryOp { .. } | Expr::BinaryOp { .. } | Expr::Nested(_) | Expr::Function(_)
        ),
    }
}

fn is_float_cast(cell: &Expr) -> bool {
    use DataType::{Double, DoublePrecision, Float, Float4, Float8, Real};
    matches!(
        cell,
        Expr::Cast { data_type: Double(_) | DoublePrecision | Float(_) | Float4 | Float8 | Real, .. }
    )
}
