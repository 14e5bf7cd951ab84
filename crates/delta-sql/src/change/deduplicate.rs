//! `DEDUPLICATE table [KEYS (column, ...)] [SEQUENCE BY expression [ASC | DESC], ...]`

use datafusion_insert_new::Result;
use datafusion_insert_new::extension::Statement;
use itertools::Itertools;
use serde_json::json;
use sqlparser::ast::Expr;
use sqlparser::parser::Parser;

use super::rows::alias_or_name;
use crate::grammar::{Grammar, Parsed};
use crate::head::Head;
use crate::rewrite::{Count, Deduplication, RowChange};

pub fn deduplicate(statement: &Statement, head: &Head) -> Result<RowChange> {
    let deduplication = statement.parse(head.rest, |parser| {
        let keys = parser.keys()?;
        let order =
            parser.takes("SEQUENCE BY").then(|| parser.parse_comma_separated(ordering)).transpose()?;
        parser.refuses(&["ORDER BY"], "write SEQUENCE BY")?;
        parser.refuses(&["WHERE"], "DEDUPLICATE takes the whole table")?;
        parser.ends().map(|()| Deduplication { keys, order: order.unwrap_or_default() })
    })?;
    let spell = |(expr, descends): &(Expr, bool)| format!("{expr}{}", if *descends { " DESC" } else { "" });
    let order = deduplication.order.iter().map(spell).collect_vec();
    Ok(RowChange {
        operation: "DEDUPLICATE",
        parameters: vec![("sequenceBy", json!(order).to_string())],
        target: alias_or_name(statement, head, None)?,
        source: None,
        clauses: Vec::new(),
        deduplication: Some(deduplication),
        counts: &[Count::Deleted],
    })
}

fn ordering(parser: &mut Parser<'_>) -> Parsed<(Expr, bool)> {
    Ok((parser.parse_expr()?, !parser.takes("ASC") && parser.takes("DESC")))
}
