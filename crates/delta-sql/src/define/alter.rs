//! `ALTER TABLE`: new columns, constraints and properties.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use arrow::datatypes::{Field, Schema};
use datafusion::execution::SessionState;
use datafusion::logical_expr::Volatility;
use datafusion_insert_new::extension::{Command, Effect, Statement};
use datafusion_insert_new::{Error, Result, WriteOutcome};
use insert_new_common::invalid;
use insert_new_common::names::{self, same};
use insert_new_delta::metadata::MetadataUpdate;
use itertools::Itertools;
use serde_json::json;
use sqlparser::ast::{CastKind, Expr, visit_expressions_mut};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use super::columns::column;
use super::properties::{self, Assignment};
use crate::change::Scope;
use crate::grammar::{Grammar, Parsed};
use crate::head::Head;
use crate::output::without_rows;
use crate::table::{TableHandle, Version};
use crate::write::alter_table;

const CONSTRAINT_PREFIX: &str = "delta.constraints.";

enum Alteration {
    AddColumns(Vec<Field>),
    AddConstraint { name: String, condition: Box<Expr> },
    DropConstraint { name: String, if_exists: bool },
    Set(Vec<Assignment>),
    Unset { names: Vec<String>, if_exists: bool },
}

pub fn alter(statement: &Statement, head: &Head, table: TableHandle) -> Result<Command> {
    let alteration = statement
        .parse(head.rest, |parser| Alteration::parse(parser).and_then(|it| parser.ends().map(|()| it)))?;
    let statement = statement.clone();
    Ok(Command::new(Effect::Defines, |_| async move {
        alteration.apply(&statement, &table.latest().await?).await.map(without_rows)
    }))
}

impl Alteration {
    fn parse(parser: &mut Parser<'_>) -> Parsed<Self> {
        Ok(if parser.takes("ADD CONSTRAINT") {
            let name = parser.name()?.to_lowercase();
            parser.needs("CHECK")?;
            parser.expect_token(&Token::LParen)?;
            let condition = Box::new(parser.parse_expr()?);
            parser.expect_token(&Token::RParen)?;
            Self::AddConstraint { name, condition }
        } else if parser.takes("ADD COLUMNS") || parser.takes("ADD COLUMN") {
            let is_listed = parser.peek_token_ref().token == Token::LParen;
            Self::AddColumns(if is_listed {
                parser.list(column)?
            } else {
                parser.parse_comma_separated(column)?
            })
        } else if parser.takes("DROP CONSTRAINT") {
            Self::DropConstraint { if_exists: parser.takes("IF EXISTS"), name: parser.name()? }
        } else if parser.takes("SET TBLPROPERTIES") {
            Self::Set(parser.list(properties::assignment)?)
        } else if parser.takes("UNSET TBLPROPERTIES") {
            Self::Unset { if_exists: parser.takes("IF EXISTS"), names: parser.list(properties::name)? }
        } else {
            let supported =
                "ADD COLUMNS, ADD CONSTRAINT, DROP CONSTRAINT, SET TBLPROPERTIES or UNSET TBLPROPERTIES";
            let others =
                ["CLUSTER BY", "DROP COLUMN", "DROP COLUMNS", "DROP FEATURE", "ALTER COLUMN", "RENAME"];
            parser.refuses(&others, &format!("ALTER TABLE takes {supported}"))?;
            return parser.fails(supported);
        })
    }

    async fn apply(self, statement: &Statement, version: &Version) -> Result<WriteOutcome> {
        let has = |property: &str| version.properties().keys().any(|stored| same(stored, property));
        let changing = |name: String, value| MetadataUpdate {
            properties: vec![(name, value)],
            ..MetadataUpdate::default()
        };
        match self {
            Self::AddColumns(columns) => add_columns(version, columns).await,
            Self::AddConstraint { name, condition } => {
                let property = format!("{CONSTRAINT_PREFIX}{name}");
                if has(&property) {
                    return Err(invalid!(
                        "the table already has a constraint {name}; drop it first, or choose another name"
                    ));
                }
                // A condition in Spark-only syntax cannot be planned here. It is validated when the rows are
                // checked.
                let columns = Schema::new(version.columns().clone());
                if Scope::new(statement, &[("table", &columns)])?.is_plain_value(&condition) {
                    return Err(invalid!("{condition} is not a condition; compare it with something"));
                }
                let sql = stored_sql(*condition, &statement.state)?;
                let update = MetadataUpdate {
                    features: vec!["checkConstraints"],
                    ..changing(property, Some(sql.clone()))
                };
                let added =
                    alter_table(version, &update, "ADD CONSTRAINT", [("name", name), ("expr", sql)].into())
                        .await;
                added.map_err(|error| match error {
                    Error::UnsupportedFeature { feature, .. } => {
                        invalid!("cannot add a constraint: there is a fault in {feature}")
                    }
                    other => other,
                })
            }
            Self::DropConstraint { name, if_exists } => {
                let property = format!("{CONSTRAINT_PREFIX}{name}");
                if !(if_exists || has(&property)) {
                    return Err(invalid!(
                        "the table has no constraint {name}; DESCRIBE DETAIL lists them among its properties"
                    ));
                }
                alter_table(version, &changing(property, None), "DROP CONSTRAINT", [("name", name)].into())
                    .await
            }
            Self::Set(given) => {
                let parameters =
                    [("properties", json!(given.iter().cloned().collect::<BTreeMap<_, _>>()).to_string())];
                alter_table(
                    version,
                    &properties::update(given, false)?,
                    "SET TBLPROPERTIES",
                    parameters.into(),
                )
                .await
            }
            Self::Unset { names, if_exists } => {
                if let Some(name) = names.iter().find(|name| !(if_exists || has(name))) {
                    let known = match version.properties().is_empty() {
                        true => "it has none".to_owned(),
                        false => names::choices(name, version.properties().keys().sorted()),
                    };
                    return Err(invalid!("the table has no property {name}; {known}"));
                }
                let parameters = [("properties", json!(names).to_string())];
                let stored =
                    version.properties().keys().filter(|stored| names.iter().any(|name| same(name, stored)));
                let update = properties::update(stored.map(|name| (name.clone(), None)).collect(), false)?;
                alter_table(version, &update, "UNSET TBLPROPERTIES", parameters.into()).await
            }
        }
    }
}

async fn add_columns(version: &Version, columns: Vec<Field>) -> Result<WriteOutcome> {
    let names = version.columns().iter().map(|field| field.name()).chain(columns.iter().map(Field::name));
    if let Some(twice) = names.duplicates_by(|name| name.to_lowercase()).next() {
        return Err(invalid!("the table would have the column {twice} twice; choose another name"));
    }
    if let Some(column) = columns.iter().find(|column| !column.is_nullable()) {
        return Err(invalid!(
            "the new column {} cannot be NOT NULL, since the stored rows lack it",
            column.name()
        ));
    }
    let parameters = [("columns", json!(columns.iter().map(Field::name).collect_vec()).to_string())];
    let update = MetadataUpdate { columns: columns.into(), ..MetadataUpdate::default() };
    alter_table(version, &update, "ADD COLUMNS", parameters.into()).await
}

/// Rewrites the condition for Spark, where double quotes mark text and `::` may be unknown.
fn stored_sql(mut condition: Expr, state: &SessionState) -> Result<String> {
    let volatile = visit_expressions_mut(&mut condition, |expr| {
        let names = match expr {
            Expr::Identifier(name) => std::slice::from_mut(name),
            Expr::CompoundIdentifier(names) => names,
            Expr::Cast { kind: kind @ CastKind::DoubleColon, .. } => {
                *kind = CastKind::Cast;
                &mut []
            }
            Expr::Function(call) => {
                let function = state.scalar_functions().get(&call.name.to_string().to_lowercase());
                if function.is_some_and(|function| function.signature().volatility != Volatility::Immutable) {
                    return ControlFlow::Break(call.name.to_string());
                }
                &mut []
            }
            _ => &mut [],
        };
        names.iter_mut().for_each(|name| name.quote_style = name.quote_style.map(|_| '`'));
        ControlFlow::Continue(())
    });
    match volatile.break_value() {
        Some(function) => Err(invalid!(
            "a constraint must always give the same answer for a row, so it cannot call {function}"
        )),
        None => Ok(condition.to_string()),
    }
}
