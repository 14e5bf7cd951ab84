//! `MERGE`, with all three kinds of `WHEN`.

use std::ops::Range;

use datafusion_insert_new::Result;
use datafusion_insert_new::extension::Statement;
use insert_new_common::invalid;
use insert_new_common::names::same;
use itertools::Itertools;
use sqlparser::ast::Expr;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use super::rows::{alias_or_name, assignment, column_path, predicate};
use crate::grammar::{Grammar, Parsed, excerpt, select_all_from};
use crate::head::Head;
use crate::rewrite::{Action, Clause, Count, RowChange, Source, SourceKind, When, alias_of};

struct Merge {
    target: String,
    source: String,
    source_tokens: Range<usize>,
    on: Expr,
    clauses: Vec<Clause>,
}

pub fn merge(statement: &Statement, head: &Head) -> Result<RowChange> {
    let name = alias_or_name(statement, head, None)?;
    let merge = statement.parse(head.rest, |parser| Merge::parse(parser, name))?;
    if same(&merge.target, &merge.source) {
        return Err(invalid!(
            "the target and the source are both called {}; give one an alias",
            merge.target
        ));
    }
    let tokens = excerpt(statement, &select_all_from(), head.rest, merge.source_tokens);
    Ok(RowChange {
        operation: "MERGE",
        parameters: vec![predicate(Some(&merge.on))],
        target: merge.target,
        source: Some(Source { alias: merge.source, tokens, kind: SourceKind::Merged(merge.on.into()) }),
        clauses: merge.clauses,
        deduplication: None,
        counts: &[Count::Inserted, Count::Updated, Count::Deleted],
    })
}

impl Merge {
    fn parse(parser: &mut Parser<'_>, name: String) -> Parsed<Self> {
        let target = parser.alias()?.unwrap_or(name);
        parser.needs("USING")?;
        let (factor, source_tokens) = parser.span(Parser::parse_table_factor)?;
        let source = alias_of(&factor).map_or("source", |name| &name.value).to_owned();
        parser.needs("ON")?;
        let on = parser.parse_expr()?;
        let mut clauses = Vec::<Clause>::new();
        while clauses.is_empty() || parser.sees("WHEN") {
            let start = parser.peek_token();
            let clause = Clause::parse(parser)?;
            if clauses.iter().any(|earlier| earlier.when == clause.when && earlier.condition.is_none()) {
                return parser.expected("no WHEN after one of its kind that has no condition", start);
            }
            clauses.push(clause);
        }
        parser.ends().map(|()| Self { target, source, source_tokens, on, clauses })
    }
}

impl Clause {
    fn parse(parser: &mut Parser<'_>) -> Parsed<Self> {
        let when = if parser.takes("WHEN MATCHED") {
            When::Matched
        } else if parser.takes("WHEN NOT MATCHED BY SOURCE") {
            When::NotMatchedBySource
        } else if parser.takes("WHEN NOT MATCHED BY TARGET") || parser.takes("WHEN NOT MATCHED") {
            When::NotMatched
        } else {
            return parser.fails("WHEN MATCHED, WHEN NOT MATCHED or WHEN NOT MATCHED BY SOURCE");
        };
        let condition = parser.condition("AND")?;
        parser.needs("THEN")?;
        let action = if when == When::NotMatched {
            parser.needs("INSERT").and_then(|()| inserted(parser))?
        } else if parser.takes("DELETE") {
            Action::Delete
        } else if !parser.takes("UPDATE SET") {
            return parser.fails("UPDATE SET or DELETE");
        } else if when == When::Matched && parser.consume_token(&Token::Mul) {
            Action::SetAll
        } else {
            Action::Set(parser.parse_comma_separated(assignment)?)
        };
        Ok(Self { when, condition, action })
    }
}

/// `*` or `[(column, ...)] VALUES (value, ...)`
fn inserted(parser: &mut Parser<'_>) -> Parsed<Action> {
    if parser.consume_token(&Token::Mul) {
        return Ok(Action::SetAll);
    }
    let columns = (!parser.sees("VALUES")).then(|| parser.list(column_path)).transpose()?;
    parser.needs("VALUES")?;
    let start = parser.peek_token();
    let values = parser.list(Parser::parse_expr)?;
    match columns {
        None => Ok(Action::SetInOrder(values)),
        Some(columns) if columns.len() == values.len() => {
            Ok(Action::Set(columns.into_iter().zip(values).collect_vec()))
        }
        Some(columns) => parser.expected(&format!("{} values, one for each column", columns.len()), start),
    }
}
