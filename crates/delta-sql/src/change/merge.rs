//! `MERGE`, with all three kinds of `WHEN`.

use std::ops::Range;

use arrow::datatypes::Schema;
use datafusion::prelude::DataFrame;
use datafusion_insert_new::Result;
use datafusion_insert_new::extension::{Command, CommandOutput, Destination, Effect, Statement};
use deltalake::operations::merge::{DeleteBuilder, InsertBuilder, MergeBuilder, UpdateBuilder};
use insert_new_common::invalid;
use insert_new_common::names::same;
use itertools::Itertools;
use sqlparser::ast::{Expr, Ident, TableFactor};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use super::rows::alias_or_name;
use super::scope::{Assignment, Scope, assignment, column_path, scanned_schema};
use crate::delta_rs::{DeltaRsOperation, refuse_append_only};
use crate::grammar::{Grammar, Parsed, excerpt, select_all_from};
use crate::head::Head;
use crate::output::counts;
use crate::table::{TableHandle, Version};

#[derive(Clone, Copy, PartialEq)]
enum When {
    Matched,
    NotMatched,
    NotMatchedBySource,
}

enum Action {
    Delete,
    /// An update or, for a row of the source alone, an insert.
    Set(Vec<Assignment>),
    /// `*`: each column from the source's column of that name.
    SetAll,
    /// `INSERT VALUES (...)`, without a list of columns.
    SetInOrder(Vec<Expr>),
}

struct Clause {
    when: When,
    condition: Option<Expr>,
    action: Action,
}

struct Merge {
    target: String,
    source: String,
    source_tokens: Range<usize>,
    on: Expr,
    clauses: Vec<Clause>,
}

pub fn merge(statement: &Statement, head: &Head, table: TableHandle) -> Result<Command> {
    let name = alias_or_name(statement, head, None)?;
    let merge = statement.parse(head.rest, |parser| Merge::parse(parser, name))?;
    if same(&merge.target, &merge.source) {
        return Err(invalid!(
            "the target and the source are both called {}; give one an alias",
            merge.target
        ));
    }
    let statement = statement.clone();
    let start = head.rest;
    Ok(Command::new(Effect::Modifies, move |_| async move { merge.run(&statement, start, &table).await }))
}

impl Merge {
    fn parse(parser: &mut Parser<'_>, name: String) -> Parsed<Self> {
        let target = parser.alias()?.unwrap_or(name);
        parser.needs("USING")?;
        let (factor, source_tokens) = parser.span(Parser::parse_table_factor)?;
        let source = match &factor {
            TableFactor::Table { alias: Some(alias), .. }
            | TableFactor::Derived { alias: Some(alias), .. } => Some(&alias.name),
            TableFactor::Table { name, .. } => name.0.last().and_then(|part| part.as_ident()),
            _ => None,
        };
        let source = source.map_or("source", |name| &name.value).to_owned();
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

    async fn run(&self, statement: &Statement, start: usize, table: &TableHandle) -> Result<CommandOutput> {
        let operation = DeltaRsOperation::begin("MERGE", table).await?;
        if self.clauses.iter().any(|clause| clause.when != When::NotMatched) {
            refuse_append_only(&operation.version, "this MERGE")?;
        }
        let tokens = excerpt(statement, &select_all_from(), start, self.source_tokens.clone());
        let destination =
            Destination { columns: operation.version.columns().clone(), ..Destination::default() };
        let query = statement.plan_query(tokens, destination).await?;
        // delta-rs reads the source once to choose files and again to join, and both must agree.
        let rows = DataFrame::new(statement.state.clone(), query).cache().await?;
        let given = rows.schema().as_arrow().clone();
        let stored = scanned_schema(&operation.version).await?;
        let source = (self.source.as_str(), &given);
        let target = (self.target.as_str(), &stored);

        let on = Scope::new(statement, &[source, target])?.condition(&self.on)?;
        let merge = operation.table.clone().merge(rows, on).with_session_state(operation.session());
        let mut merge = merge.with_source_alias(&self.source).with_target_alias(&self.target);
        for clause in &self.clauses {
            let visible: &[_] = match clause.when {
                When::Matched => &[source, target],
                When::NotMatched => &[source],
                When::NotMatchedBySource => &[target],
            };
            merge = self.add_clause(merge, clause, &Scope::new(statement, visible)?, &operation, &given)?;
        }
        let merged = merge.with_commit_properties(DeltaRsOperation::commit_properties()).await;
        let (after, metrics) = merged.map_err(|error| operation.failed(error))?;
        let changed = [
            ("inserted", Some(metrics.num_target_rows_inserted)),
            ("updated", Some(metrics.num_target_rows_updated)),
            ("deleted", Some(metrics.num_target_rows_deleted)),
        ];
        counts(&changed, operation.finish(&after).await)
    }

    fn add_clause(
        &self,
        merge: MergeBuilder,
        clause: &Clause,
        scope: &Scope<'_>,
        operation: &DeltaRsOperation,
        source: &Schema,
    ) -> Result<MergeBuilder> {
        let condition =
            clause.condition.iter().map(|condition| scope.condition(condition)).next().transpose()?;
        let assignments = self.assignments(&clause.action, &operation.version, source)?;
        let values = scope.assignments(&operation.version, &self.target, &assignments)?;
        let delete = |builder| condition.iter().cloned().fold(builder, DeleteBuilder::predicate);
        let update = |builder| {
            let builder = condition.iter().cloned().fold(builder, UpdateBuilder::predicate);
            values.iter().cloned().fold(builder, |builder, (column, value)| builder.update(column, value))
        };
        let insert = |builder| {
            let builder = condition.iter().cloned().fold(builder, InsertBuilder::predicate);
            values.iter().cloned().fold(builder, |builder, (column, value)| builder.set(column, value))
        };
        let added = match (clause.when, &clause.action) {
            (When::NotMatched, _) => merge.when_not_matched_insert(insert),
            (When::Matched, Action::Delete) => merge.when_matched_delete(delete),
            (When::Matched, _) => merge.when_matched_update(update),
            (When::NotMatchedBySource, Action::Delete) => merge.when_not_matched_by_source_delete(delete),
            (When::NotMatchedBySource, _) => merge.when_not_matched_by_source_update(update),
        };
        added.map_err(|error| operation.failed(error))
    }

    fn assignments(&self, action: &Action, version: &Version, source: &Schema) -> Result<Vec<Assignment>> {
        let names = version.columns().iter().map(|column| column.name());
        let from_source = |name: &String| match source.fields.iter().any(|field| same(field.name(), name)) {
            true => Ok((
                vec![name.clone()],
                Expr::CompoundIdentifier(vec![Ident::new(&self.source), Ident::new(name)]),
            )),
            false => {
                Err(invalid!("* takes every column from the source, which has no {name}; list the columns"))
            }
        };
        match action {
            Action::Delete => Ok(Vec::new()),
            Action::Set(assignments) => Ok(assignments.clone()),
            Action::SetAll => names.map(from_source).collect(),
            Action::SetInOrder(values) if values.len() == names.len() => {
                Ok(names.map(|name| vec![name.clone()]).zip(values.clone()).collect())
            }
            Action::SetInOrder(values) => Err(invalid!(
                "the table has {} columns, and INSERT gives {}; list the columns",
                names.len(),
                values.len()
            )),
        }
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
