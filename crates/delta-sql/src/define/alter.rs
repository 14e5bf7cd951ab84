//! `ALTER TABLE`: columns, the primary key, constraints, clustering and properties.

use arrow::datatypes::Field;
use datafusion_insert_new::extension::{Command, Effect, Statement};
use datafusion_insert_new::key_columns::{key_columns, spell_primary_key};
use datafusion_insert_new::policy::PRIMARY_KEY_PROPERTY;
use datafusion_insert_new::{Result, WriteOutcome};
use insert_new_common::invalid;
use insert_new_common::names::{self, same};
use insert_new_delta::metadata::{CONSTRAINT_PREFIX, MetadataUpdate};
use itertools::Itertools;
use serde_json::json;
use sqlparser::ast::Expr;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;
use std::collections::BTreeMap;

use super::clustering;
use super::columns::column;
use super::expressions::{constraint_sql, is_computed};
use super::properties::{self, Assignment};
use super::rename::renaming;
use crate::change::column_path;
use crate::grammar::{Grammar, Parsed};
use crate::head::Head;
use crate::output::without_rows;
use crate::table::{TableHandle, Version};
use crate::write::{PlainOperation, alter_table};

enum Alteration {
    AddColumns(Vec<Field>),
    AddPrimaryKey(Vec<String>),
    DropPrimaryKey {
        if_exists: bool,
    },
    AddConstraint {
        name: String,
        condition: Box<Expr>,
    },
    DropConstraint {
        name: String,
        if_exists: bool,
    },
    /// Without a new name, the column is dropped.
    Rename {
        path: Vec<String>,
        to: Option<String>,
    },
    ClusterBy(Vec<Vec<String>>),
    Set(Vec<Assignment>),
    Unset {
        names: Vec<String>,
        if_exists: bool,
    },
}

pub fn alter(statement: &Statement, head: &Head, table: TableHandle) -> Result<Command> {
    let alteration = statement
        .parse(head.rest, |parser| Alteration::parse(parser).and_then(|it| parser.ends().map(|()| it)))?;

    Ok(Command::new(Effect::Defines, |_| async move {
        alteration.apply(&table.latest().await?).await.map(without_rows)
    }))
}

impl Alteration {
    fn parse(parser: &mut Parser<'_>) -> Parsed<Self> {
        Ok(if parser.takes("ADD PRIMARY KEY") {
            Self::AddPrimaryKey(parser.list(Grammar::name)?)
        } else if parser.takes("DROP PRIMARY KEY") {
            Self::DropPrimaryKey { if_exists: parser.takes("IF EXISTS") }
        } else if parser.takes("ADD CONSTRAINT") {
            let name = parser.name()?.to_lowercase();
            parser.refuses(&["PRIMARY KEY"], "it has no name, so write ADD PRIMARY KEY (column, ...)")?;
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
        } else if parser.takes("RENAME COLUMN") {
            let path = column_path(parser)?;
            parser.needs("TO")?;
            Self::Rename { path, to: Some(parser.name()?) }
        } else if parser.takes("DROP COLUMN") {
            Self::Rename { path: column_path(parser)?, to: None }
        } else if parser.takes("CLUSTER BY") {
            Self::ClusterBy(clustering::columns(parser)?)
        } else if parser.takes("SET TBLPROPERTIES") {
            Self::Set(parser.list(properties::assignment)?)
        } else if parser.takes("UNSET TBLPROPERTIES") {
            Self::Unset { if_exists: parser.takes("IF EXISTS"), names: parser.list(properties::name)? }
        } else {
            let supported = "ADD COLUMNS, RENAME COLUMN, DROP COLUMN, ADD PRIMARY KEY, DROP PRIMARY KEY, \
                 ADD CONSTRAINT, DROP CONSTRAINT, CLUSTER BY, SET TBLPROPERTIES or UNSET TBLPROPERTIES";
            let others = ["DROP COLUMNS", "DROP FEATURE", "ALTER COLUMN", "RENAME"];
            parser.refuses(&others, &format!("ALTER TABLE takes {supported}"))?;
            return parser.fails(supported);
        })
    }

    async fn apply(self, version: &Version) -> Result<WriteOutcome> {
        let has = |property: &str| version.properties().keys().any(|stored| same(stored, property));
        let changing = |name: String, value| MetadataUpdate {
            properties: vec![(name, value)],
            ..MetadataUpdate::default()
        };
        match self {
            Self::AddColumns(columns) => add_columns(version, columns).await,
            Self::AddPrimaryKey(columns) => {
                if let Some(key) = version.snapshot.metadata.property(PRIMARY_KEY_PROPERTY) {
                    return Err(invalid!(
                        "the table already has the primary key ({key}); DROP PRIMARY KEY first"
                    ));
                }
                let key = key_columns("PRIMARY KEY", &columns, &version.snapshot.metadata)?;
                let names = key.iter().map(|&column| version.columns()[column].name()).collect_vec();
                let parameters = [("columns", json!(names).to_string())];
                let update = changing(PRIMARY_KEY_PROPERTY.to_owned(), Some(spell_primary_key(names)?));
                alter_table(version, &update, "ADD PRIMARY KEY", parameters.into()).await
            }
            Self::DropPrimaryKey { if_exists } => {
                if !(if_exists || has(PRIMARY_KEY_PROPERTY)) {
                    return Err(invalid!(
                        "the table has no primary key; DROP PRIMARY KEY IF EXISTS allows for that"
                    ));
                }
                let update = changing(PRIMARY_KEY_PROPERTY.to_owned(), None);
                alter_table(version, &update, "DROP PRIMARY KEY", BTreeMap::new()).await
            }
            Self::AddConstraint { name, condition } => {
                let property = format!("{CONSTRAINT_PREFIX}{name}");
                if has(&property) {
                    return Err(invalid!(
                        "the table already has a constraint {name}; drop it first, or choose another name"
                    ));
                }
                let sql = constraint_sql(*condition, &version.snapshot.metadata)?;
                let update = MetadataUpdate {
                    features: vec!["checkConstraints"],
                    ..changing(property, Some(sql.clone()))
                };
                alter_table(version, &update, "ADD CONSTRAINT", [("name", name), ("expr", sql)].into()).await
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
            Self::Rename { path, to } => {
                let update = renaming(version, &path, to.as_deref())?;
                let (operation, parameters) = match to {
                    Some(to) => {
                        ("RENAME COLUMN", [("oldColumnPath", path.join(".")), ("newColumnPath", to)].into())
                    }
                    None => ("DROP COLUMNS", [("columns", json!([path.join(".")]).to_string())].into()),
                };
                alter_table(version, &update, operation, parameters).await
            }
            Self::ClusterBy(columns) => cluster_by(version, &columns).await,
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

async fn cluster_by(version: &Version, columns: &[Vec<String>]) -> Result<WriteOutcome> {
    let metadata = &version.snapshot.metadata;
    if columns.is_empty() && version.snapshot.clustering().is_empty() {
        return Ok(version.outcome(None));
    }
    let names = columns.iter().map(|path| path.join(".")).join(",");
    let mut operation = PlainOperation::on(version, "CLUSTER BY", [("newClusteringColumns", names)].into());
    operation.domains.push(clustering::clustering_domain(metadata, columns)?);
    let update = MetadataUpdate { features: clustering::FEATURES.into(), ..MetadataUpdate::default() };
    operation.metadata = metadata.updated(version.table(), &update)?;
    Ok(operation.commit().await?.1)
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
    if let Some(column) = columns.iter().find(|column| is_computed(column)) {
        return Err(invalid!(
            "the new column {} cannot be generated or have a default, since the stored rows lack it; \
             declare it in CREATE TABLE",
            column.name()
        ));
    }
    let parameters = [("columns", json!(columns.iter().map(Field::name).collect_vec()).to_string())];
    let update = MetadataUpdate { columns: columns.into(), ..MetadataUpdate::default() };
    alter_table(version, &update, "ADD COLUMNS", parameters.into()).await
}
