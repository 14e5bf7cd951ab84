//! `OPTIMIZE table [WHERE partitions] [ZORDER BY (column, ...)]`

use datafusion_insert_new::Result;
use datafusion_insert_new::extension::{Command, Effect, Statement};
use deltalake::operations::optimize::OptimizeType;
use deltalake::{FilterOp, FilterValue};
use insert_new_common::invalid;
use itertools::Itertools;
use sqlparser::ast::{BinaryOperator, Expr, UnaryOperator, Value};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use crate::change::find_column;
use crate::delta_rs::{DeltaRsOperation, maps_columns};
use crate::grammar::{Grammar, Parsed};
use crate::head::Head;
use crate::output::counts;
use crate::table::{TableHandle, Version};

/// A partition column, and the values that it is compared with.
type Filter = (String, FilterOp, Vec<String>);

fn parse(parser: &mut Parser<'_>) -> Parsed<(Option<Expr>, Vec<String>)> {
    parser.refuses(&["FULL"], "it is for liquid clustering, which needs Spark")?;
    let condition = parser.condition("WHERE")?;
    let order = match parser.takes("ZORDER BY") {
        true if parser.peek_token_ref().token == Token::LParen => parser.list(Grammar::name)?,
        true => parser.parse_comma_separated(Grammar::name)?,
        false => Vec::new(),
    };
    parser.ends().map(|()| (condition, order))
}

pub fn optimize(statement: &Statement, head: &Head, table: TableHandle) -> Result<Command> {
    let (condition, order) = statement.parse(head.rest, parse)?;
    Ok(Command::new(Effect::Modifies, |_| async move {
        let operation = DeltaRsOperation::begin("OPTIMIZE", &table).await?;
        let version = &operation.version;
        if maps_columns(version.properties()) {
            return Err(invalid!(
                "delta-rs cannot run OPTIMIZE on '{table}', which uses columnMapping; run it with Spark"
            ));
        }
        let order: Vec<_> =
            order.iter().map(|name| find_column(version, name).map(|c| c.name().clone())).try_collect()?;
        if let Some(column) =
            order.iter().find(|column| version.snapshot.metadata.partition_names().contains(column))
        {
            return Err(invalid!(
                "cannot ZORDER BY {column}, which the table is partitioned by; leave it out"
            ));
        }
        let filters = condition.as_ref().map_or(Ok(Vec::new()), |condition| filters(version, condition))?;
        let filters = filters.iter().map(|(column, op, values)| match (op, &values[..]) {
            (FilterOp::In | FilterOp::NotIn, _) | (_, [] | [_, _, ..]) => {
                (column.as_str(), *op, FilterValue::Set(values.iter().map(String::as_str).collect()))
            }
            (_, [value]) => (column.as_str(), *op, FilterValue::Scalar(value)),
        });
        let filters = filters.collect_vec();
        let kind = if order.is_empty() { OptimizeType::Compact } else { OptimizeType::ZOrder(order) };
        let optimize = operation.table.clone().optimize().with_type(kind).with_filters(&filters);
        let optimize = optimize.with_session_state(operation.session());
        let optimized = optimize.with_commit_properties(DeltaRsOperation::commit_properties()).await;
        let (after, metrics) = optimized.map_err(|error| operation.failed(error))?;
        let files = [("files_added", metrics.num_files_added), ("files_removed", metrics.num_files_removed)];
        counts(&files.map(|(name, count)| (name, Some(count as usize))), operation.finish(&after).await)
    }))
}

fn filters(version: &Version, condition: &Expr) -> Result<Vec<Filter>> {
    let unsupported = || {
        invalid!(
            "OPTIMIZE cannot choose files by {condition}; compare partition columns with literals, joined by AND"
        )
    };
    let (column, op, values) = match condition {
        Expr::Nested(inner) => return filters(version, inner),
        Expr::BinaryOp { left, op: BinaryOperator::And, right } => {
            return Ok([filters(version, left)?, filters(version, right)?].concat());
        }
        Expr::BinaryOp { left, op, right } => {
            let op = op.to_string().replace("<>", "!=").parse().map_err(|_| unsupported())?;
            (left, op, std::slice::from_ref(right.as_ref()))
        }
        Expr::InList { expr, list, negated } => {
            (expr, if *negated { FilterOp::NotIn } else { FilterOp::In }, &list[..])
        }
        _ => return Err(unsupported()),
    };
    let Expr::Identifier(column) = column.as_ref() else { return Err(unsupported()) };
    let column = find_column(version, &column.value)?.name();
    match values.iter().map(literal).collect::<Option<_>>() {
        Some(values) if version.snapshot.metadata.partition_names().contains(&column) => {
            Ok(vec![(column.clone(), op, values)])
        }
        _ => Err(unsupported()),
    }
}

/// The value as the log spells a partition's.
fn literal(expr: &Expr) -> Option<String> {
    match expr {
        Expr::Value(value) if matches!(value.value, Value::Number(..) | Value::Boolean(_)) => {
            Some(value.to_string())
        }
        Expr::Value(value) => value.clone().into_string(),
        Expr::TypedString(typed) => typed.value.clone().into_string(),
        Expr::UnaryOp { op: UnaryOperator::Minus, expr } => literal(expr).map(|number| format!("-{number}")),
        _ => None,
    }
}
