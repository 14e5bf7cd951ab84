//! `CREATE TABLE ... USING DELTA`, and any `CREATE TABLE` in a warehouse.

use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::Field;
use datafusion::common::TableReference;
use datafusion::prelude::SessionContext;
use datafusion_insert_new::extension::{Command, CommandOutput, Destination, Effect, Statement};
use datafusion_insert_new::key_columns::spell_primary_key;
use datafusion_insert_new::logical::refuse_swapped;
use datafusion_insert_new::policy::PRIMARY_KEY_PROPERTY;
use datafusion_insert_new::settings::Settings;
use datafusion_insert_new::sql::SourceQuery;
use datafusion_insert_new::target::{Target, TargetTable, find_target};
use datafusion_insert_new::{Error, NoticeKind, Result, WriteOutcome};
use insert_new_common::{Notices, invalid};
use insert_new_delta::metadata::MetadataUpdate;
use sqlparser::ast::ObjectName;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use super::clustering;
use super::columns::{column, column_or_key};
use super::expressions::{is_computed, settle_computed};
use super::properties::{self, Assignment};
use crate::grammar::{Grammar, Parsed, excerpt, sees_query};
use crate::head::Head;
use crate::output::without_rows;
use crate::table::{TableHandle, outcome};
use crate::write::{Rows, create_table};

#[derive(Default)]
struct Clauses {
    columns: Vec<Field>,
    primary_key: Option<Vec<String>>,
    partitioned_by: Option<Vec<String>>,
    clustered_by: Option<Vec<Vec<String>>>,
    location: Option<String>,
    properties: Option<Vec<Assignment>>,
    query: Option<Range<usize>>,
}

impl Clauses {
    fn parse(parser: &mut Parser<'_>) -> Parsed<Self> {
        let mut clauses = Self::default();
        if parser.peek_token_ref().token == Token::LParen && !sees_query(parser) {
            parser.list(|parser| clauses.column_or_key(parser))?;
        }
        if parser.takes("USING") && !parser.takes("DELTA") {
            return parser.fails("DELTA; register other formats with CREATE EXTERNAL TABLE ... STORED AS");
        }
        loop {
            let start = parser.peek_token();
            let repeated = if parser.takes("PARTITIONED BY") {
                let names = parser.list(|parser| partition_column(parser, &mut clauses.columns))?;
                clauses.partitioned_by.replace(names).is_some()
            } else if parser.takes("CLUSTER BY") {
                clauses.clustered_by.replace(clustering::columns(parser)?).is_some()
            } else if parser.takes("LOCATION") {
                clauses.location.replace(parser.text()?).is_some()
            } else if parser.takes("TBLPROPERTIES") {
                clauses.properties.replace(parser.list(properties::assignment)?).is_some()
            } else {
                break;
            };
            if repeated {
                return parser.expected("each clause at most once", start);
            }
        }
        parser.refuses(&["CLUSTERED BY"], "use CLUSTER BY or PARTITIONED BY")?;
        parser.refuses(&["COMMENT", "OPTIONS"], "use TBLPROPERTIES")?;
        parser.refuses(&["LIKE", "CLONE", "SHALLOW CLONE", "DEEP CLONE"], "use AS SELECT")?;
        if parser.takes("AS") || sees_query(parser) {
            clauses.query = Some(parser.span(Parser::parse_query)?.1);
        }
        parser.ends().map(|()| clauses)
    }

    /// One entry of the list of columns.
    fn column_or_key(&mut self, parser: &mut Parser<'_>) -> Parsed<()> {
        let start = parser.peek_token();
        let key = if parser.takes("PRIMARY KEY") {
            parser.list(Grammar::name)?
        } else {
            let (column, is_key) = column_or_key(parser)?;
            let name = column.name().clone();
            self.columns.push(column);
            if is_key { vec![name] } else { return Ok(()) }
        };
        match self.primary_key.replace(key) {
            Some(_) => {
                parser.expected("one primary key; write one of several columns as PRIMARY KEY (a, b)", start)
            }
            None => Ok(()),
        }
    }
}

/// A name, or a whole definition that adds the column.
fn partition_column(parser: &mut Parser<'_>, columns: &mut Vec<Field>) -> Parsed<String> {
    if !matches!(parser.peek_nth_token_ref(1).token, Token::Word(_)) || columns.is_empty() {
        return parser.name();
    }
    let field = column(parser)?;
    columns.push(field.clone());
    Ok(field.name().clone())
}

/// Skips the column list without validating it, since it may be for a table in memory.
fn says_using_delta(parser: &mut Parser<'_>) -> Parsed<bool> {
    let mut depth = 0;
    loop {
        if depth == 0 && (parser.sees("USING") || parser.sees("AS")) {
            return Ok(parser.sees("USING DELTA"));
        }
        match parser.next_token().token {
            Token::LParen => depth += 1,
            Token::RParen => depth -= 1,
            Token::EOF => return Ok(false),
            _ => {}
        }
    }
}

pub fn is_registered(statement: &Statement, name: &ObjectName) -> Result<bool> {
    let name = statement.reference(name)?;
    Ok(statement.state.schema_for_ref(name.clone()).is_ok_and(|schema| schema.table_exist(name.table())))
}

/// Where the statement makes a Delta table, if it makes one.
pub async fn new_table(
    statement: &Statement,
    head: &Head,
    location: Option<&str>,
) -> Result<Option<TableHandle>> {
    if let Some(location) = location {
        return TableHandle::located(&statement.state, location).map(Some);
    }
    let is_delta = statement.parse(head.rest, says_using_delta)?;
    let has_warehouse = Settings::of(statement.state.config_options()).warehouse.is_some();
    if !is_delta && !has_warehouse {
        return refuse_path(statement, head).map(|()| None);
    }
    let target = Target::of_sql(&statement.state, &head.name)?;
    match find_target(&statement.state, &target).await {
        Ok(TargetTable::Delta(table)) => Ok(Some(TableHandle::new(&statement.state, table))),
        Ok(TargetTable::Unknown)
            if has_warehouse
                && let Some(schema) = target.name.schema()
                && statement.state.schema_for_ref(target.name.clone()).is_err() =>
        {
            Err(invalid!("there is no schema {schema}; make it with CREATE SCHEMA"))
        }
        Ok(_) | Err(Error::InvalidTarget { .. }) if !is_delta => Ok(None),
        Ok(_) | Err(Error::InvalidTarget { .. }) if head.words.contains("REPLACE") => {
            Err(invalid!("{} is not supported for a Delta table; use CREATE TABLE", head.words))
        }
        Ok(TargetTable::Unknown) => Err(invalid!(
            "the Delta table {} needs a place; add LOCATION './folder', or set a warehouse folder (--warehouse)",
            head.name
        )),
        other => other?.require_delta(&target).map(|_| None),
    }
}

/// DataFusion would make a table in memory that is only named like the path.
fn refuse_path(statement: &Statement, head: &Head) -> Result<()> {
    let Target { name, quoted, .. } = Target::of_sql(&statement.state, &head.name)?;
    let is_delta_path =
        name.schema() == Some("delta") && statement.state.schema_for_ref(name.clone()).is_err();
    match quoted || is_delta_path || name.table().contains(['/', '\\']) {
        true => Err(invalid!(
            "{} is a path, and without USING DELTA nothing would be stored there; add USING DELTA after the columns",
            head.name
        )),
        false => Ok(()),
    }
}

pub async fn create(statement: &Statement, head: &Head, if_not_exists: bool) -> Result<Option<Command>> {
    let has_warehouse = Settings::of(statement.state.config_options()).warehouse.is_some();
    if !(has_warehouse || statement.parse(head.rest, says_using_delta)?) {
        return refuse_path(statement, head).map(|()| None);
    }
    let clauses = statement.parse(head.rest, Clauses::parse)?;
    let name = statement.reference(&head.name)?;
    if is_registered(statement, &head.name)? {
        return match if_not_exists {
            true => Ok(Some(Command::new(Effect::Defines, |_| async { Ok(CommandOutput::default()) }))),
            false => {
                Err(invalid!("the table {name} already exists; choose another name, or add IF NOT EXISTS"))
            }
        };
    }
    if clauses.location.is_some()
        && (name.table().contains('/') || statement.state.schema_for_ref(name.clone()).is_err())
    {
        return Err(invalid!(
            "{} is a path, or its schema does not exist; with LOCATION, give a plain name",
            head.name
        ));
    }
    let Some(table) = new_table(statement, head, clauses.location.as_deref()).await? else { return Ok(None) };
    let is_described = !clauses.columns.is_empty()
        || clauses.query.is_some()
        || clauses.partitioned_by.is_some()
        || clauses.clustered_by.is_some()
        || clauses.primary_key.is_some()
        || clauses.properties.is_some();
    let mut given = clauses.properties.unwrap_or_default();
    if let Some(key) = &clauses.primary_key {
        given.push((PRIMARY_KEY_PROPERTY.to_owned(), Some(spell_primary_key(key)?)));
    }
    let mut update = properties::update(given, true)?;
    update.columns = clauses.columns.into();
    settle_computed(&mut update, clauses.partitioned_by.as_deref().unwrap_or_default())?;
    if let Some(column) =
        update.columns.iter().find(|column| is_computed(column)).filter(|_| clauses.query.is_some())
    {
        return Err(invalid!(
            "AS SELECT fills every column, so {} cannot be generated or have a default; create the table, then INSERT",
            column.name()
        ));
    }
    let rows = match clauses.query {
        Some(span) => Some(query_rows(statement, head, span, &mut update).await?),
        None => None,
    };
    if update.columns.iter().any(|column| !column.is_nullable()) {
        // Spark enforces NOT NULL as an invariant.
        update.features.push("invariants");
    }
    update.features.extend(clauses.clustered_by.iter().flat_map(|_| clustering::FEATURES));
    let creation = Creation {
        clustered_by: clauses.clustered_by,
        may_exist: if_not_exists || (clauses.location.is_some() && !is_described),
        name: clauses.location.map(|_| name),
        partitioned_by: clauses.partitioned_by.unwrap_or_default(),
        table,
        update,
        rows,
    };
    Ok(Some(Command::new(
        Effect::Defines,
        |context| async move { creation.run(context).await.map(without_rows) },
    )))
}

/// Plans `AS SELECT`. The query fills declared columns by position; if there are none, its own are used.
async fn query_rows(
    statement: &Statement,
    head: &Head,
    span: Range<usize>,
    update: &mut MetadataUpdate,
) -> Result<(Rows, Option<String>)> {
    let declared = update.columns.iter().map(|column| column.name().clone()).collect::<Vec<_>>();
    let listed = Some(declared).filter(|declared| !declared.is_empty());
    let destination = Destination { columns: update.columns.clone(), listed, ..Destination::default() };
    let SourceQuery { plan: query, named, guessed } =
        statement.plan_source(excerpt(statement, &[], head.rest, span), destination).await?;
    if update.columns.is_empty() {
        if let Some(index) = named.iter().position(|named| !named) {
            return Err(invalid!(
                "column {} of the query has no name; name it with AS, or declare the columns",
                index + 1
            ));
        }
        // Analysis settles some types late, such as those of a UNION.
        let analysed = statement.state.optimize(&query)?;
        let fields = analysed.schema().fields().iter();
        update.columns =
            fields.map(|field| Field::new(field.name(), field.data_type().clone(), true)).collect();
    }
    refuse_swapped(&query, &named, &update.columns, "select them in the declared order")?;
    Ok((
        Rows { query, columns: update.columns.iter().map(|column| column.name().clone()).collect() },
        guessed,
    ))
}

struct Creation {
    table: TableHandle,
    /// The name to register the table under.
    name: Option<TableReference>,
    may_exist: bool,
    update: MetadataUpdate,
    partitioned_by: Vec<String>,
    clustered_by: Option<Vec<Vec<String>>>,
    /// With the notice for types that were guessed.
    rows: Option<(Rows, Option<String>)>,
}

impl Creation {
    async fn run(self, context: SessionContext) -> Result<WriteOutcome> {
        let Self { table, name, may_exist, update, partitioned_by, clustered_by, rows } = self;
        let exists = || {
            invalid!(
                "there is already a Delta table at '{table}'; add IF NOT EXISTS to use it as it is, or choose another place"
            )
        };
        let (rows, guessed) = rows.unzip();
        let created = match table.exists().await? {
            true if may_exist => None,
            true => return Err(exists()),
            false if update.columns.is_empty() => {
                return Err(invalid!(
                    "there is no Delta table at '{table}'; to create one, list its columns or add AS SELECT"
                ));
            }
            false => match create_table(&table, update, &partitioned_by, clustered_by.as_deref(), rows).await
            {
                Err(Error::TableChanged { .. }) if table.exists().await? => {
                    may_exist.then_some(None).ok_or_else(exists)?
                }
                created => Some(created?),
            },
        };
        if let Some(guessed) = guessed.flatten().filter(|_| created.is_some()) {
            Notices::of(table.state.config()).warn(NoticeKind::GuessedTypes, guessed);
        }
        // Use a fresh session state, since this statement's may have cached that there is no table.
        let table = TableHandle::new(&context.state(), Arc::clone(&table));
        if let Some(name) = name {
            context.register_table(name, table.live().await?)?;
        }
        match created {
            Some(created) => Ok(created),
            None => Ok(outcome(&table, table.snapshot().await.ok().map(|snapshot| snapshot.version), None)),
        }
    }
}
