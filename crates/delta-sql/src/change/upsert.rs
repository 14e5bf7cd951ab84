//! `INSERT INTO ... ON CONFLICT [(column, ...)] DO UPDATE SET ... [WHERE condition]`, which is a MERGE.

use datafusion_insert_new::Result;
use datafusion_insert_new::extension::Statement;
use datafusion_insert_new::key_columns::named_or_primary_key;
use insert_new_common::invalid;
use insert_new_common::names::same;
use sqlparser::ast::{BinaryOperator, Expr, Ident};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use super::insert::matching;
use super::rows::{alias_or_name, assignment, predicate};
use crate::grammar::{Grammar, excerpt};
use crate::head::Head;
use crate::rewrite::{Action, Clause, Count, RowChange, Source, SourceKind, When};
use crate::table::Version;

/// Postgres's name for the row that was to be inserted.
const EXCLUDED: &str = "excluded";

/// The statement's `ON CONFLICT` has been set apart by a semicolon.
pub fn upsert(statement: &Statement, head: &Head, version: &Version) -> Result<RowChange> {
    let (alias, matching, query, keys, update) = statement.parse(head.rest, |parser| {
        let alias = parser.takes("AS").then(|| parser.name()).transpose()?;
        let matching = matching(parser)?;
        let query = parser.span(Parser::parse_query)?.1;
        if !(parser.consume_token(&Token::SemiColon) && parser.takes("ON CONFLICT")) {
            return parser.fails("ON CONFLICT");
        }
        parser.refuses(&["ON CONSTRAINT"], "list the key's columns, or nothing for the primary key")?;
        let is_listed = parser.peek_token_ref().token == Token::LParen;
        let keys = if is_listed { parser.list(Grammar::name)? } else { Vec::new() };
        parser.needs("DO UPDATE SET")?;
        let action = Action::Set(parser.parse_comma_separated(assignment)?);
        let update = Clause { when: When::Matched, condition: parser.condition("WHERE")?, action };
        parser
            .refuses(&["RETURNING"], "it goes with DO NOTHING; read the changed rows from table_changes")?;
        parser.ends().map(|()| (alias, matching, query, keys, update))
    })?;
    let target = alias_or_name(statement, head, alias)?;
    if same(&target, EXCLUDED) {
        return Err(invalid!("the table is called {EXCLUDED}, as the new row is; give it an alias with AS"));
    }
    let keys = named_or_primary_key("ON CONFLICT", &keys, &version.snapshot.metadata)?;
    let keys: Vec<_> = keys.into_iter().map(|key| version.columns()[key].name().clone()).collect();
    let column = |table: &str, name: &str| {
        Box::new(Expr::CompoundIdentifier([table, name].map(|part| Ident::with_quote('"', part)).into()))
    };
    // NULL equals NULL, as it does under DO NOTHING.
    let equal = |key: &String| {
        Expr::Nested(Expr::IsNotDistinctFrom(column(&target, key), column(EXCLUDED, key)).into())
    };
    let and = |left: Expr, right: Expr| Expr::BinaryOp {
        left: left.into(),
        op: BinaryOperator::And,
        right: right.into(),
    };
    let on = keys.iter().map(equal).reduce(and).ok_or_else(|| invalid!("ON CONFLICT needs a key"))?;
    Ok(RowChange {
        operation: "MERGE",
        parameters: vec![predicate(Some(&on))],
        source: Some(Source {
            alias: EXCLUDED.to_owned(),
            tokens: excerpt(statement, &[], head.rest, query),
            kind: SourceKind::Upserted { matching, keys, on: on.into() },
        }),
        clauses: vec![update, Clause { when: When::NotMatched, condition: None, action: Action::SetAll }],
        deduplication: None,
        counts: &[Count::Inserted, Count::Updated],
        target,
    })
}
