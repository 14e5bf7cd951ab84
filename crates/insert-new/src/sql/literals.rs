//! Keeps literals as written until the table's own conversion sees them.
//!
//! DataFusion reads a fraction or a very long integer as a float, and gives all rows of `VALUES`
//! one type. Either can silently change a key: `('007'), (8)` would become 7 and 8.

use std::ops::ControlFlow;

use insert_new_delta::write::Digits;
use sqlparser::ast::{
    CastKind, DataType, Expr, Query, SetExpr, UnaryOperator, Value, Values, VisitMut, VisitorMut,
};
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, TokenWithSpan};

/// Whether the statement's numbers must be read as decimals. In `VALUES`, one fraction would turn
/// even the integers of its column into floats.
pub(super) fn needs_decimals(tokens: &[TokenWithSpan]) -> bool {
    let has_values =
        || tokens.iter().any(|t| matches!(&t.token, Token::Word(word) if word.keyword == Keyword::VALUES));
    tokens.iter().any(|token| {
        matches!(&token.token, Token::Number(text, _) if outgrows_float(text) && (text.parse::<u64>().is_err() || has_values()))
    })
}

fn outgrows_float(number: &str) -> bool {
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
            *cell = Expr::Cast {
                kind: CastKind::Cast,
                expr: Box::new(text),
                data_type: DataType::Text,
                array: false,
                format: None,
            };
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
