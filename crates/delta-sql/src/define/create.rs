//! `CREATE TABLE ... USING DELTA`, and any `CREATE TABLE` in a warehouse.

use std::ops::Range;

use arrow::datatypes::Field;
use datafusion::common::TableReference;
use datafusion::prelude::SessionContext;
use datafusion_insert_new::hooks::{
    self, Command, Destination, Revision, Rows, SourceQuery, Statement, TableHandle,
};
use datafusion_insert_new::{Error, Result};
use sqlparser::ast::ObjectName;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use super::columns::column;
use super::properties::{self, Assignment};
use crate::change::refuse_swapped;
use crate::grammar::{Grammar, Parsed, excerpt, sees_query};
use crate::head::Head;
use crate::output::{Effect, command};

#[derive(Default)]
struct Clauses {
    columns: Vec<Field>,
    partitioned_by: Option<Vec<String>>,
    location: Option<String>,
    properties: Option<Vec<Assignment>>,
    query: Option<Range<usize>>,
}

impl Clauses {
    fn parse(parser: &mut Parser<'_>) -> Parsed<Self> {
        let mut clauses = Self::default();
        if parser.peek_token_ref().token == Token::LParen && !sees_query(parser) {
            clauses.columns = parser.list(column)?;
        }
        if parser.takes("USING") && !parser.takes("DELTA") {
            return parser.fails("DELTA; register other formats with CREATE EXTERNAL TABLE ... STORED AS");
        }
        loop {
            let start = parser.peek_token();
            let repeated = if parser.takes("PARTITIONED BY") {
                let names = parser.list(|parser| partition_column(parser, &mut clauses.columns))?;
                clauses.partitioned_by.replace(names).is_some()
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
        parser.refuses(&["CLUSTER BY", "CLUSTERED BY"], "use PARTITIONED BY, or OPTIMIZE ... ZORDER BY")?;
        parser.refuses(&["COMMENT", "OPTIONS"], "use TBLPROPERTIES")?;
        parser.refuses(&["LIKE", "CLONE", "SHALLOW CLONE", "DEEP CLONE"], "use AS SELECT")?;
        if parser.takes("AS") || sees_query(parser) {
            clauses.query = Some(parser.span(Parser::parse_query)?.1);
        }
        parser.ends().map(|()| clauses)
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

/// Looks past the columns, without judging them: they may be for a table in memory.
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
        return TableHandle::located(&statement.state, location).await.map(Some);
    }
    let is_delta = statement.parse(head.rest, says_using_delta)?;
    if !is_delta && hooks::warehouse(statement.state.config()).is_none() {
        return Ok(None);
    }
    match statement.table(&head.name).await {
        Err(Error::InvalidTarget { .. }) if !is_delta => Ok(None),
        Err(Error::InvalidTarget { .. }) if head.words.contains("REPLACE") => {
            Err(invalid!("{} is not supported for a Delta table; use CREATE TABLE", head.words))
        }
        Err(Error::InvalidTarget { message: problem, .. }) if problem.contains("no table named") => {
            Err(invalid!(
                "the Delta table {} needs a place; add LOCATION './folder', or set a warehouse folder (--warehouse)",
                head.name
            ))
        }
        found => found.map(Some),
    }
}

pub async fn create(statement: &Statement, head: &Head, if_not_exists: bool) -> Result<Option<Command>> {
    let has_warehouse = hooks::warehouse(statement.state.config()).is_some();
    if !(has_warehouse || statement.parse(head.rest, says_using_delta)?) {
        return Ok(None);
    }
    let clauses = statement.parse(head.rest, Clauses::parse)?;
    let name = statement.reference(&head.name)?;
    if is_registered(statement, &head.name)? {
        return match if_not_exists {
            true => Ok(Some(command(Effect::Defines, |_| async { Ok(None) }))),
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
        || clauses.properties.is_some();
    let mut revision = properties::revision(clauses.properties.unwrap_or_default(), true)?;
    revision.columns = clauses.columns.into();
    let rows = match clauses.query {
        Some(span) => Some(query_rows(statement, head, span, &mut revision).await?),
        None => None,
    };
    if revision.columns.iter().any(|column| !column.is_nullable()) {
        // Spark enforces NOT NULL as an invariant.
        revision.features.push("invariants");
    }
    let creation = Creation {
        may_exist: if_not_exists || (clauses.location.is_some() && !is_described),
        name: clauses.location.map(|_| name),
        partitioned_by: clauses.partitioned_by.unwrap_or_default(),
        table,
        revision,
        rows,
    };
    Ok(Some(command(Effect::Defines, |context| async move { creation.run(context).await.map(|()| None) })))
}

/// The query fills declared columns by position. Without any, it declares them.
async fn query_rows(
    statement: &Statement,
    head: &Head,
    span: Range<usize>,
    revision: &mut Revision,
) -> Result<(Rows, Option<String>)> {
    let declared = revision.columns.iter().map(|column| column.name().clone()).collect::<Vec<_>>();
    let listed = Some(declared).filter(|declared| !declared.is_empty());
    let destination = Destination { columns: revision.columns.clone(), listed, keys: Vec::new() };
    let SourceQuery { plan: query, named, guessed } =
        statement.plan_source(excerpt(statement, &[], head.rest, span), destination).await?;
    if revision.columns.is_empty() {
        if let Some(index) = named.iter().position(|named| !named) {
            return Err(invalid!(
                "column {} of the query has no name; name it with AS, or declare the columns",
                index + 1
            ));
        }
        // Analysis settles some types late, such as those of a UNION.
        let analysed = statement.state.optimize(&query)?;
        let fields = analysed.schema().fields().iter();
        revision.columns =
            fields.map(|field| Field::new(field.name(), field.data_type().clone(), true)).collect();
    }
    refuse_swapped(&query, &named, &revision.columns, "select them in the declared order")?;
    Ok((
        Rows { query, columns: revision.columns.iter().map(|column| column.name().clone()).collect() },
        guessed,
    ))
}

struct Creation {
    table: TableHandle,
    /// The name to register the table under.
    name: Option<TableReference>,
    may_exist: bool,
    revision: Revision,
    partitioned_by: Vec<String>,
    /// With the notice for types that were guessed.
    rows: Option<(Rows, Option<String>)>,
}

impl Creation {
    async fn run(self, context: SessionContext) -> Result<()> {
        let Self { table, name, may_exist, revision, partitioned_by, rows } = self;
        let exists = || {
            invalid!(
                "there is already a Delta table at '{table}'; add IF NOT EXISTS to use it as it is, or choose another place"
            )
        };
        let (rows, guessed) = rows.unzip();
        match table.exists().await? {
            true if may_exist => {}
            true => return Err(exists()),
            false if revision.columns.is_empty() => {
                return Err(invalid!(
                    "there is no Delta table at '{table}'; to create one, list its columns or add AS SELECT"
                ));
            }
            false => match table.create(revision, partitioned_by, rows).await {
                Err(Error::TableChanged { .. }) if table.exists().await? => {
                    may_exist.then_some(()).ok_or_else(exists)?
                }
                created => {
                    created?;
                    guessed.flatten().inspect(|notice| log::warn!("{notice}"));
                }
            },
        }
        if let Some(name) = name {
            context.register_table(name, table.live().await?)?;
        }
        Ok(())
    }
}
