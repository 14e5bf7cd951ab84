//! `table_changes(table, from [, to])`: the change data feed.

use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::execution_plan::reset_plan_states;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use datafusion_insert_new::hooks::{LoggedCommit, Statement, TableHandle};
use datafusion_insert_new::{Error, Result};
use deltalake::delta_datafusion::DeltaCdfTableProvider;
use deltalake::kernel::transaction::PROTOCOL;
use futures::{TryStreamExt, future, stream};
use sqlparser::ast::{ObjectName, ObjectNamePart};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use super::AsOf;
use super::as_of::{constant, moment, version};
use crate::delta_rs::{failed, load, maps_columns};
use crate::grammar::{Grammar, Parsed};
use crate::handler::existing;

const ENABLED: &str = "delta.enableChangeDataFeed";

pub struct Call {
    table: ObjectName,
    from: Range<usize>,
    to: Option<Range<usize>>,
}

impl Call {
    pub fn parse(parser: &mut Parser<'_>) -> Parsed<Self> {
        parser.advance_token();
        parser.expect_token(&Token::LParen)?;
        let table = parser.table_name()?;
        if !parser.consume_token(&Token::Comma) {
            return parser.fails("a comma and the first version, as in table_changes('./trips', 3)");
        }
        let from = parser.span(Parser::parse_expr)?.1;
        let to = parser.consume_token(&Token::Comma).then(|| parser.span(Parser::parse_expr)).transpose()?;
        parser.expect_token(&Token::RParen)?;
        Ok(Self { table, from, to: to.map(|(_, span)| span) })
    }

    /// `start` is where the parser began.
    pub async fn open(self, statement: &Statement, start: usize) -> Result<Arc<dyn TableProvider>> {
        let handle = self.table(statement).await?;
        let bound = |span| async {
            let value = constant(statement, start, span).await?;
            version(&value)
                .map_or_else(|| moment(statement, &value).map(AsOf::Timestamp), |v| Ok(AsOf::Version(v)))
        };
        let from = first_version(&handle, bound(self.from).await?).await?;
        let to = match self.to {
            Some(span) => bound(span).await?.version(&handle).await?,
            None => None,
        };
        let latest = load(&handle, None).await?.version().unwrap_or_default();
        let to = to.unwrap_or(latest);
        if from > to || to > latest {
            return Err(invalid!(
                "'{handle}' has no changes from version {from} to {to}; give versions in order, up to its latest, {latest}"
            ));
        }
        check_range(&handle, from, to).await?;

        let fail = |error| failed("table_changes", &handle, error);
        let table = load(&handle, Some(to)).await?;
        let snapshot = table.snapshot().map_err(fail)?;
        PROTOCOL.can_read_from_protocol(snapshot.protocol()).map_err(|error| fail(error.into()))?;
        if maps_columns(snapshot.metadata().configuration()) {
            return Err(invalid!(
                "delta-rs cannot read the change feed of '{handle}', which uses columnMapping; \
                 compare two versions with VERSION AS OF"
            ));
        }
        let changes = table.scan_cdf().with_starting_version(from).with_ending_version(to);
        let plan = DeltaCdfTableProvider::try_new(changes)
            .map_err(fail)?
            .scan(&statement.state, None, &[], None)
            .await?;
        let schema = plan.schema();
        Ok(Arc::new(StreamingTable::try_new(Arc::clone(&schema), vec![Arc::new(Feed { schema, plan })])?))
    }

    /// Spark gives the table as text, which may be a name as well as a path.
    async fn table(&self, statement: &Statement) -> Result<TableHandle> {
        if let [ObjectNamePart::Identifier(text)] = &self.table.0[..]
            && text.quote_style == Some('\'')
            && let Ok(table) = TableHandle::named(&statement.state, &text.value).await
            && table.exists().await?
        {
            return Ok(table);
        }
        existing(statement, &self.table).await
    }
}

/// delta-rs's plan, hidden from the optimiser, which fails to sort its empty parts.
#[derive(Debug)]
struct Feed {
    schema: SchemaRef,
    plan: Arc<dyn ExecutionPlan>,
}

impl PartitionStream for Feed {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        // A scan hands out its files once, so each execution needs a fresh copy.
        let batches =
            reset_plan_states(Arc::clone(&self.plan)).and_then(|plan| execute_stream(plan, context));
        Box::pin(RecordBatchStreamAdapter::new(
            Arc::clone(&self.schema),
            stream::iter([batches]).try_flatten(),
        ))
    }
}

/// For a moment, the first version at or after it.
async fn first_version(table: &TableHandle, from: AsOf) -> Result<u64> {
    let AsOf::Timestamp(moment) = from else { return Ok(from.version(table).await?.unwrap_or_default()) };
    let (mut commits, mut first) = (table.commits(0..=u64::MAX).await?, None);
    while let Some(commit) = commits.try_next().await? {
        if commit.time < moment {
            return first
                .ok_or_else(|| invalid!("'{table}' has no commit since {moment}; choose an earlier moment"));
        }
        first = Some(commit.version);
    }
    // The moment precedes the whole log, which must then reach back to the table's creation.
    Ok(0)
}

/// delta-rs would make up a feed for versions that recorded none.
async fn check_range(table: &TableHandle, from: u64, to: u64) -> Result<()> {
    let unrecorded = |version| {
        invalid!(
            "'{table}' recorded no changes at version {version}; set the table property {ENABLED} to true, \
             and start from a version that has it"
        )
    };
    let cleaned_up = || {
        invalid!(
            "version {from} of '{table}' is gone: clean-up of the log removed the entries that lead to it \
             (delta.logRetentionDuration). Start from a later version"
        )
    };
    let is_true = |value: Option<&str>| value.is_some_and(|value| value.eq_ignore_ascii_case("true"));
    let first = load(table, Some(from)).await.map_err(|error| match error {
        Error::InvalidStatement { .. } => cleaned_up(),
        other => other,
    })?;
    let properties =
        first.snapshot().map_err(|error| failed("table_changes", table, error))?.metadata().configuration();
    if !is_true(properties.get(ENABLED).map(String::as_str)) {
        return Err(unrecorded(from));
    }
    let (mut commits, mut seen) = (table.commits(from..=to).await?, 0);
    while let Some(commit) = commits.try_next().await? {
        if commit.actions("metaData").any(|metadata| !is_true(metadata["configuration"][ENABLED].as_str())) {
            return Err(unrecorded(commit.version));
        }
        future::try_join_all(files(&commit).map(|path| table.require_file(commit.version, path))).await?;
        seen += 1;
    }
    if seen > to - from { Ok(()) } else { Err(cleaned_up()) }
}

/// The files that a commit's changes are read from.
fn files(commit: &LoggedCommit) -> impl Iterator<Item = &str> {
    let has_feed = commit.actions("cdc").next().is_some();
    let derived = commit.actions("add").chain(commit.actions("remove"));
    let derived = derived.filter(move |file| !has_feed && file["dataChange"] == true);
    commit.actions("cdc").chain(derived).filter_map(|file| file["path"].as_str())
}
