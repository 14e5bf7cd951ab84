//! Delta tables in a session's catalog.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider, TableProviderFactory};
use datafusion::error::Result as DataFusionResult;
use datafusion::logical_expr::CreateExternalTable;
use deltalake::delta_datafusion::DeltaScanNext;
use insert_new_common::{Result, invalid};

use super::provider::DeltaTableProvider;
use crate::log::{Table, TableCache};

/// The Delta table that `provider` reads, if it is one of ours or of delta-rs.
pub fn table_behind(provider: &dyn TableProvider, session: &dyn Session) -> Result<Option<Arc<Table>>> {
    if let Some(ours) = provider.downcast_ref::<DeltaTableProvider>() {
        return Ok(ours.is_latest().then(|| Arc::clone(&ours.table)));
    }
    let Some(scan) = provider.downcast_ref::<DeltaScanNext>() else { return Ok(None) };
    // delta-rs shows a provider's location only when it is serialised.
    let described = serde_json::to_value(scan).unwrap_or_default();
    let snapshot = &described["snapshot"];
    let root = snapshot["Snapshot"][1].as_str().or(snapshot["EagerSnapshot"][0][1].as_str());
    let root =
        root.ok_or_else(|| invalid!("cannot find this Delta table's location; name it by its path instead"))?;
    TableCache::at(session, root).map(Some)
}

/// Serves `CREATE EXTERNAL TABLE ... STORED AS DELTA`.
#[derive(Debug)]
pub struct DeltaFactory;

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
        let table =
            TableCache::with_options(session, location, &command.options.iter().map(option).collect())?;
        Ok(Arc::new(DeltaTableProvider::latest(&table, session).await?))
    }
}
