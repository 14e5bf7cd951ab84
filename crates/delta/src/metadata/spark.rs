//! Reads the SQL stored in a table's constraints and generated columns, which is Spark's.

use std::ops::ControlFlow;

use arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Operator};
use insert_new_common::Result;
use sqlparser::ast::{self, FunctionArguments, Ident, Value, visit_expressions_mut};
use sqlparser::dialect::DatabricksDialect;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::Token;

/// Spark's date patterns that generated partition columns use, and their `strftime` forms.
const DATE_PATTERNS: [(&str, &str); 6] =
    [("yyyy", "%Y"), ("MM", "%m"), ("dd", "%d"), ("HH", "%H"), ("mm", "%M"), ("ss", "%S")];

/// The same expression in DataFusion's SQL.
pub(crate) fn parse_spark(sql: &str, columns: &DFSchema) -> Result<ast::Expr, ParserError> {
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
pub(crate) fn divide_exactly(expr: Expr, columns: &DFSchema) -> Result<Expr> {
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
