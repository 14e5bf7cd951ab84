//! Delta tables in a session's catalog. delta-rs reads them; this keeps them current.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use chrono::{DateTime, Utc};
use datafusion::catalog::{Session, TableProvider, TableProviderFactory};
use datafusion::error::Result as DataFusionResult;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{CreateExternalTable, Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use deltalake::delta_datafusion::DeltaScanNext;
use parking_lot::Mutex;

use super::{Lake, Table, parse_location};
use crate::error::invalid;
use crate::{Error, Result};

/// A table that each statement sees at its latest version.
#[derive(Debug)]
pub(crate) struct LiveTable {
    pub table: Arc<Table>,
    loaded: Mutex<Loaded>,
}

/// The version in use, and the start of the statement that loaded it.
type Loaded = (Arc<dyn TableProvider>, Option<DateTime<Utc>>);

impl LiveTable {
    pub async fn open(table: Arc<Table>, session: &dyn Session) -> Result<Self> {
        let loaded = Mutex::new((load(&table, session).await?, started(session)));
        Ok(Self { table, loaded })
    }

    /// Loads the latest version, once for each statement, so that a self-join sees one version.
    pub async fn refresh(&self, session: &dyn Session) -> Result<Arc<dyn TableProvider>> {
        let (provider, statement) = self.loaded.lock().clone();
        if statement.is_some() && statement == started(session) {
            return Ok(provider);
        }
        let provider = load(&self.table, session).await?;
        *self.loaded.lock() = (Arc::clone(&provider), started(session));
        Ok(provider)
    }

    fn provider(&self) -> Arc<dyn TableProvider> {
        Arc::clone(&self.loaded.lock().0)
    }
}

fn started(session: &dyn Session) -> Option<DateTime<Utc>> {
    session.execution_props().query_execution_start_time
}

async fn load(table: &Arc<Table>, session: &dyn Session) -> Result<Arc<dyn TableProvider>> {
    match table.scan(None, session).await {
        Ok(provider) => Ok(provider),
        // Our own reader words the common faults better.
        Err(error) => match table.refresh().await?.snapshot {
            Some(_) => Err(error),
            None => Err(Error::invalid_target(format!(
                "there is no Delta table at '{table}'; check the path, or create the table with INSERT NEW"
            ))),
        },
    }
}

#[async_trait]
impl TableProvider for LiveTable {
    fn schema(&self) -> SchemaRef {
        self.provider().schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    /// Never exact: the version that is scanned may be partitioned otherwise than this one.
    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> DataFusionResult<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> DataFusionResult<Arc<dyn ExecutionPlan>> {
        let planned = self.schema();
        let provider = self.refresh(session).await?;
        if provider.schema().fields != planned.fields {
            return Err(self.table.changed("another writer changed its schema", None).into());
        }
        let support = provider.supports_filters_pushdown(&filters.iter().collect::<Vec<_>>())?;
        let usable =
            filters.iter().zip(support).filter(|(_, s)| *s != TableProviderFilterPushDown::Unsupported);
        let filters: Vec<Expr> = usable.map(|(filter, _)| filter.clone()).collect();
        provider.scan(session, projection, &filters, limit).await
    }

    async fn insert_into(
        &self,
        _: &dyn Session,
        _: Arc<dyn ExecutionPlan>,
        _: InsertOp,
    ) -> DataFusionResult<Arc<dyn ExecutionPlan>> {
        Err(invalid!(
            "this INSERT is not supported on a Delta table; use INSERT NEW INTO ... KEYS (...), \
             or INSERT INTO ... with Delta SQL installed"
        )
        .into())
    }
}

/// The Delta table that `provider` reads, if it is one of ours or of delta-rs.
pub(crate) fn table_behind(
    provider: &dyn TableProvider,
    session: &dyn Session,
) -> Result<Option<Arc<Table>>> {
    if let Some(live) = provider.downcast_ref::<LiveTable>() {
        return Ok(Some(Arc::clone(&live.table)));
    }
    let Some(scan) = provider.downcast_ref::<DeltaScanNext>() else { return Ok(None) };
    // delta-rs shows a provider's location only when it is serialised.
    let described = serde_json::to_value(scan).unwrap_or_default();
    let snapshot = &described["snapshot"];
    let root = snapshot["Snapshot"][1].as_str().or(snapshot["EagerSnapshot"][0][1].as_str());
    let root =
        root.ok_or_else(|| invalid!("cannot find this Delta table's location; name it by its path instead"))?;
    Lake::of(session)?.table(&parse_location(root)?, &BTreeMap::new(), session.runtime_env()).map(Some)
}

/// Serves `CREATE EXTERNAL TABLE ... STORED AS DELTA`.
#[derive(Debug)]
pub(crate) struct DeltaFactory;

#[async_trait]
impl TableProviderFactory for DeltaFactory {
    async fn create(
        &self,
        session: &dyn Session,
        command: &CreateExternalTable,
    ) -> DataFusionResult<Arc<dyn TableProvider>> {
        let described = !command.schema.fields().is_empty()
            || !command.table_partition_cols.is_empty()
            || !command.order_exprs.is_empty()
            || !command.constraints.is_empty()
            || command.unbounded
            || command.temporary;
        let ([location], false) = (command.locations.as_slice(), described) else {
            return Err(invalid!(
                "a Delta table describes itself; give only one LOCATION and any storage OPTIONS"
            )
            .into());
        };
        // DataFusion puts `format.` before any name without a dot.
        let option = |(name, value): (&String, &String)| {
            (name.trim_start_matches("format.").replace('.', "_"), value.clone())
        };
        let (url, options): (_, BTreeMap<_, _>) =
            (parse_location(location)?, command.options.iter().map(option).collect());
        if let Some(name) = options.keys().next().filter(|_| url.scheme() == "file") {
            return Err(invalid!("a table on a local disk takes no storage options; remove {name}").into());
        }
        let table = Lake::of(session)?.table(&url, &options, session.runtime_env())?;
        Ok(Arc::new(LiveTable::open(table, session).await?))
    }
}
