//! Constraints as the first release stored them.
//!
//! It stored a condition as it was typed, and ran it as DataFusion's SQL with a few of Spark's functions
//! added. Such a constraint keeps that meaning. Its text does not say who stored it, so [`doubt`] finds
//! the constraints for which that matters, and the log is asked about those.

use std::ops::ControlFlow;

use arrow::datatypes::{DataType, Fields};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Operator};
use insert_new_common::{Result, names};
use serde::{Deserialize, Serialize};
use sqlparser::ast::{
    self, BinaryOperator, FunctionArguments, Ident, Value, visit_expressions, visit_expressions_mut,
};
use sqlparser::dialect::DatabricksDialect;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::Token;

use super::literals::named_type;
use super::physical::plan_spark;
use super::plan::Context;
use super::spelling::{RENAMED, rename_type};

/// Functions that the two dialects evaluate alike.
const ALIKE: [&str; 10] = [
    "abs",
    "char_length",
    "character_length",
    "coalesce",
    "isnotnull",
    "isnull",
    "length",
    "lower",
    "nullif",
    "upper",
];
/// Functions that Spark lacks, besides those that it has under another name.
const NOT_IN_SPARK: [&str; 5] = ["array_length", "empty", "iszero", "regexp_match", "to_hex"];

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Dialect {
    Spark,
    FirstRelease,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Doubt {
    /// The first release did not store it, or would have read it as Spark does.
    None,
    /// It makes sense in both dialects.
    Ambiguous,
    /// It has something that nobody would write for Spark, such as the `\w` that Spark reads as `w`.
    UnlikeSpark,
}

pub fn doubt(sql: &str, columns: &Fields) -> Doubt {
    // The release stored what sqlparser prints, while Spark puts a blank between all tokens.
    let Some(expr) = parse_whole(sql).ok().filter(|expr| expr.to_string() == sql) else { return Doubt::None };
    let is_planned = plan_spark(sql, columns, Context { zone: None, now: Some(0) }).is_ok();
    let mut doubt = if is_planned { Doubt::None } else { Doubt::Ambiguous };
    let _ = visit_expressions(&expr, |expr| {
        doubt = doubt.max(doubt_in(expr, columns));
        ControlFlow::<()>::Continue(())
    });
    doubt
}

fn doubt_in(expr: &ast::Expr, columns: &Fields) -> Doubt {
    use BinaryOperator::*;
    let is_integer = |name: &Ident| {
        columns.iter().any(|field| names::same(field.name(), &name.value) && field.data_type().is_integer())
    };
    match expr {
        ast::Expr::Value(literal) => match &literal.value {
            Value::DoubleQuotedString(text) if columns.find(text).is_some() => Doubt::UnlikeSpark,
            Value::SingleQuotedString(text) if has_needless_escape(text) => Doubt::UnlikeSpark,
            // The two read different spellings of a time.
            Value::SingleQuotedString(text) if text.contains(['\\', ':']) => Doubt::Ambiguous,
            _ => Doubt::None,
        },
        ast::Expr::Function(call) => match call.name.to_string().to_lowercase().as_str() {
            name if ALIKE.contains(&name) => Doubt::None,
            name if NOT_IN_SPARK.contains(&name) || RENAMED.iter().any(|(ours, _)| *ours == name) => {
                Doubt::UnlikeSpark
            }
            _ => Doubt::Ambiguous,
        },
        ast::Expr::Cast { expr, data_type, .. } => {
            let mut renamed = data_type.clone();
            rename_type(&mut renamed);
            let is_numeric = matches!(expr.as_ref(), ast::Expr::Identifier(name) if is_integer(name))
                && named_type(data_type).is_ok_and(|data_type| data_type.is_numeric());
            match is_numeric {
                _ if renamed != *data_type => Doubt::UnlikeSpark,
                true => Doubt::None,
                false => Doubt::Ambiguous,
            }
        }
        ast::Expr::SimilarTo { .. }
        | ast::Expr::BinaryOp {
            op: PGRegexMatch | PGRegexNotMatch | PGRegexIMatch | PGRegexNotIMatch, ..
        } => Doubt::UnlikeSpark,
        // They differ on overflow, on a divisor of zero, and in the digits of a decimal.
        ast::Expr::BinaryOp { op: Plus | Minus | Multiply | Divide | Modulo, .. }
        | ast::Expr::Substring { .. }
        | ast::Expr::Extract { .. }
        | ast::Expr::CompoundFieldAccess { .. } => Doubt::Ambiguous,
        _ => Doubt::None,
    }
}

/// Whether Spark would drop a backslash, and keep the character after it.
fn has_needless_escape(text: &str) -> bool {
    let mut rest = text.chars();
    while rest.any(|next| next == '\\') {
        if rest.next().is_none_or(|next| !r#"\'"01bnrtZuU%_"#.contains(next)) {
            return true;
        }
    }
    false
}

/// Spark's date patterns that generated partition columns use, and their `strftime` forms.
const DATE_PATTERNS: [(&str, &str); 6] =
    [("yyyy", "%Y"), ("MM", "%m"), ("dd", "%d"), ("HH", "%H"), ("mm", "%M"), ("ss", "%S")];

/// The constraint in DataFusion's SQL.
pub(super) fn parse(sql: &str, columns: &DFSchema) -> Result<ast::Expr, ParserError> {
    let mut expr = parse_whole(sql)?;
    let outcome = visit_expressions_mut(&mut expr, |expr| match translate(expr, columns) {
        Ok(translated) => {
            translated.into_iter().for_each(|translated| *expr = translated);
            ControlFlow::Continue(())
        }
        Err(error) => ControlFlow::Break(error),
    });
    outcome.break_value().map_or(Ok(expr), Err)
}

fn parse_whole(sql: &str) -> Result<ast::Expr, ParserError> {
    let mut parser = Parser::new(&DatabricksDialect).try_with_sql(sql)?;
    let expr = parser.parse_expr()?;
    parser.expect_token(&Token::EOF)?;
    Ok(expr)
}

fn translate(expr: &ast::Expr, columns: &DFSchema) -> Result<Option<ast::Expr>, ParserError> {
    let function = match expr {
        ast::Expr::Function(function) => function,
        // Spark reads "x" as a string, but delta-rs writes column names in double quotes.
        ast::Expr::Value(value) => {
            let Value::DoubleQuotedString(text) = &value.value else { return Ok(None) };
            let is_column = columns.has_column_with_unqualified_name(text);
            return Ok(is_column.then(|| ast::Expr::Identifier(Ident::with_quote('`', text))));
        }
        _ => return Ok(None),
    };
    let FunctionArguments::List(list) = &function.args else { return Ok(None) };
    let sql = match (function.name.to_string().to_lowercase().as_str(), list.args.as_slice()) {
        (part @ ("year" | "quarter" | "month" | "day" | "hour" | "minute"), [time]) => {
            format!("date_part('{part}', {time})")
        }
        ("dayofmonth", [time]) => format!("date_part('day', {time})"),
        ("to_date" | "date", [time]) => format!("CAST({time} AS DATE)"),
        ("isnull", [value]) => format!("(({value}) IS NULL)"),
        ("isnotnull", [value]) => format!("(({value}) IS NOT NULL)"),
        ("date_format", [time, pattern]) => {
            let known = |pattern: String, (spark, strftime)| pattern.replace(spark, strftime);
            let unknown =
                DATE_PATTERNS.map(|(spark, _)| (spark, "")).into_iter().fold(pattern.to_string(), known);
            if unknown.contains(|c: char| c.is_alphabetic() || c == '%') {
                return Err(ParserError::ParserError(format!("the date pattern {pattern} is not known")));
            }
            format!("to_char({time}, {})", DATE_PATTERNS.into_iter().fold(pattern.to_string(), known))
        }
        _ => return Ok(None),
    };
    parse_whole(&sql).map(Some)
}

/// Makes integer division give a float, as in Spark, where 3 / 2 is 1.5.
pub(super) fn divide_exactly(expr: Expr, columns: &DFSchema) -> Result<Expr> {
    let rewritten = expr.transform_up(|expr| match expr {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Divide, right })
            if left.get_type(columns)?.is_integer() && right.get_type(columns)?.is_integer() =>
        {
            Ok(Transformed::yes(left.cast_to(&DataType::Float64, columns)? / *right))
        }
        other => Ok(Transformed::no(other)),
    });
    Ok(rewritten?.data)
}
