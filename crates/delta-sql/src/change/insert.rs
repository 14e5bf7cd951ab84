//! Plain `INSERT INTO`, `INSERT OVERWRITE` and `REPLACE WHERE`. They convert, check and commit as INSERT NEW does.

use std::ops::Range;
use std::sync::Arc;

use datafusion::logical_expr::LogicalPlan;
use datafusion_insert_new::extension::{Command, Destination, Effect, Statement};
use datafusion_insert_new::logical::require_same_order;
use datafusion_insert_new::sql::SourceQuery;
use datafusion_insert_new::{NoticeKind, Result};
use insert_new_common::{Notices, invalid};
use sqlparser::ast::Expr;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use super::rows::{alias_or_name, command, predicate};
use crate::grammar::{Grammar, Parsed, excerpt, sees_query};
use crate::head::Head;
use crate::output::{counts, explanation, plan_text};
use crate::rewrite::{Action, Clause, Count, Matching, RowChange, Source, SourceKind, When, scans_table};
use crate::table::{TableHandle, Version};
use crate::write::{PlainOperation, Rows};

pub struct Insert {
    matching: Matching,
    /// The condition of `REPLACE WHERE`.
    replaces: Option<Expr>,
    query: Range<usize>,
    evolves: bool,
    overwrites: bool,
}

impl Insert {
    pub fn parse(parser: &mut Parser<'_>, evolves: bool, overwrites: bool) -> Parsed<Self> {
        let matching = matching(parser)?;
        parser.refuses(&["PARTITION"], "select the partition's values as columns, and use REPLACE WHERE")?;
        if evolves || overwrites {
            parser.refuses(&["REPLACE WHERE"], "it goes with a plain INSERT INTO")?;
        }
        let replaces = parser.condition("REPLACE WHERE")?;
        parser.refuses(&["KEYS"], "write INSERT NEW INTO")?;
        let query = parser.span(Parser::parse_query)?.1;
        parser.refuses(
            &["ON CONFLICT"],
            "write INSERT INTO ... ON CONFLICT [(key, ...)] DO NOTHING, or DO UPDATE SET ...",
        )?;
        parser.refuses(&["ON DUPLICATE", "RETURNING"], "use INSERT NEW")?;
        parser.ends().map(|()| Self { matching, replaces, query, evolves, overwrites })
    }

    pub fn removes_rows(&self) -> bool {
        self.overwrites || self.replaces.is_some()
    }

    pub async fn command(self, statement: &Statement, head: &Head, table: TableHandle) -> Result<Command> {
        if self.replaces.is_some() {
            return Ok(command(statement, head, table, self.replacement(statement, head)?));
        }
        let version = table.latest().await?;
        let tokens = excerpt(statement, &[], head.rest, self.query.clone());
        let SourceQuery { plan: query, named, guessed } =
            statement.plan_source(tokens, destination(&version, &self.matching, self.evolves)).await?;
        // Rows that come from the table must be read again if a rival changes it, which streaming cannot do.
        let reads_target = self.overwrites && scans_table(&query, &table)?;
        if reads_target && !self.evolves {
            return Ok(command(statement, head, table, self.replacement(statement, head)?));
        }
        let Self { matching, evolves, overwrites, .. } = self;
        let explains = head.explained;
        Ok(Command::new(if explains { Effect::Reads } else { Effect::Modifies }, move |_| async move {
            version.refuse_pinned_keys()?;
            if overwrites {
                version.refuse_append_only("INSERT OVERWRITE")?;
            }
            let columns = filled_columns(&version, &matching, &query, &named, evolves)?;
            let rows = Rows { query, columns }
                .plan(&table, Some(&version.snapshot), &version.snapshot.metadata, evolves)
                .await?;
            let mode = if overwrites { "Overwrite" } else { "Append" };
            if explains {
                return explanation(
                    "WRITE",
                    &version,
                    &format!("mode={mode}"),
                    vec![("source".to_owned(), plan_text(&rows.query))],
                );
            }
            let mut operation = PlainOperation::on(&version, "WRITE", [("mode", mode.to_owned())].into());
            operation.metadata = Arc::clone(&rows.metadata);
            operation.rows = Some(rows);
            operation.overwrites = overwrites;
            operation.read_all_rows = reads_target;
            let (inserted, outcome) = operation.commit().await?;
            if let Some(guessed) = guessed {
                Notices::of(table.state.config()).warn(NoticeKind::GuessedTypes, guessed);
            }
            counts(&[("inserted", inserted)], outcome)
        }))
    }

    /// The statement as a delete of the rows that it replaces, and an insert of all that its query gives.
    fn replacement(self, statement: &Statement, head: &Head) -> Result<RowChange> {
        let (kind, counts): (_, &[Count]) = match self.replaces.clone() {
            Some(condition) => {
                (SourceKind::Replaces(self.matching, condition.into()), &[Count::Inserted, Count::Deleted])
            }
            None => (SourceKind::Overwrites(self.matching), &[Count::Inserted]),
        };
        Ok(RowChange {
            operation: "WRITE",
            parameters: vec![("mode", "Overwrite".to_owned()), predicate(self.replaces.as_ref())],
            target: alias_or_name(statement, head, None)?,
            source: Some(Source {
                alias: "(query)".to_owned(),
                tokens: excerpt(statement, &[], head.rest, self.query),
                kind,
            }),
            clauses: vec![
                Clause { when: When::NotMatchedBySource, condition: self.replaces, action: Action::Delete },
                Clause { when: When::NotMatched, condition: None, action: Action::SetAll },
            ],
            deduplication: None,
            counts,
        })
    }
}

/// `[(column, ...) | BY NAME]`
pub(super) fn matching(parser: &mut Parser<'_>) -> Parsed<Matching> {
    Ok(if parser.peek_token_ref().token == Token::LParen && !sees_query(parser) {
        Matching::Listed(parser.list(Grammar::name)?)
    } else if parser.takes("BY NAME") {
        Matching::ByName
    } else {
        Matching::ByPosition
    })
}

/// What the readers of files need to know of the columns that a query fills.
pub fn destination(version: &Version, matching: &Matching, evolves: bool) -> Destination {
    let listed = match matching {
        Matching::Listed(columns) => Some(columns.clone()),
        Matching::ByPosition if !evolves => Some(version.snapshot.metadata.names().cloned().collect()),
        _ => None,
    };
    Destination { columns: version.columns().clone(), listed, ..Destination::default() }
}

/// The name of the column that each of the query's fills.
pub fn filled_columns(
    version: &Version,
    matching: &Matching,
    query: &LogicalPlan,
    named: &[bool],
    evolves: bool,
) -> Result<Vec<String>> {
    match matching {
        Matching::Listed(columns) => Ok(columns.clone()),
        Matching::ByPosition if !evolves => by_position(version, query, named),
        _ => by_name(version, query, named),
    }
}

fn by_position(version: &Version, query: &LogicalPlan, named: &[bool]) -> Result<Vec<String>> {
    require_same_order(query, named, version.columns(), ". INSERT WITH SCHEMA EVOLUTION adds columns")?;
    Ok(version.columns().iter().map(|column| column.name().clone()).collect())
}

/// A column without a name still goes by position.
fn by_name(version: &Version, query: &LogicalPlan, named: &[bool]) -> Result<Vec<String>> {
    let destination = |(index, named): (usize, &bool)| match version.columns().get(index) {
        _ if *named => Ok(query.schema().field(index).name().clone()),
        Some(column) => Ok(column.name().clone()),
        None => Err(invalid!(
            "column {} of the query has no name; name it with AS, or list the columns",
            index + 1
        )),
    };
    named.iter().enumerate().map(destination).collect()
}
