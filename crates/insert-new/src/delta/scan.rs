//! One version of a table, for a query.
//!
//! delta-rs scans most tables. The few that it refuses or misreads get a scan of our own, which
//! skips no file.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use delta_kernel::table_features::ColumnMappingMode;
use deltalake::delta_datafusion::DeltaScanNext;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use super::shared_scan::Shareable;
use super::{DataFile, FileScan, Piece, Snapshot, Table};

const REFUSED_BY_DELTA_RS: [&str; 3] = ["typeWidening", "typeWidening-preview", "vacuumProtocolCheck"];

impl Table {
    /// The rows of `version`, or of the latest.
    pub(super) async fn scan(
        self: &Arc<Self>,
        version: Option<u64>,
        session: &dyn Session,
    ) -> crate::Result<Arc<dyn TableProvider>> {
        let loaded = deltalake::kernel::Snapshot::try_new(self.log_store().as_ref(), version).await;
        let loaded = loaded.map_err(DataFusionError::from)?;
        let version = loaded.version();
        let mut features = loaded.protocol().reader_features().into_iter().flatten();
        // delta-rs finds a column by its name, even where the table says to go by its id.
        if loaded.table_properties().column_mapping_mode == Some(ColumnMappingMode::Id)
            || features.any(|feature| REFUSED_BY_DELTA_RS.contains(&feature.to_string().as_str()))
        {
            let own = SnapshotTable::new(self, self.snapshot_to_read(version).await?);
            return Ok(Shareable::around(Arc::new(own), (self, version), false, session));
        }
        let mut builder = DeltaScanNext::builder().with_log_store(self.log_store()).with_snapshot(loaded);
        if let Some(state) = session.as_any().downcast_ref::<SessionState>() {
            builder = builder.with_session(Arc::new(state.clone()));
        }
        Ok(Shareable::around(Arc::new(builder.build().await?), (self, version), true, session))
    }

    /// Without what binds only writers, so that it refuses no reader. It must never be written from.
    pub(super) async fn snapshot_to_read(&self, version: u64) -> crate::Result<Arc<Snapshot>> {
        let mut replay = self.read_checkpoint(version).await?;
        if let (Some(protocol), Some(metadata)) = (&mut replay.protocol, &mut replay.metadata) {
            protocol.writer_features = None;
            metadata.schema_string = metadata.schema_string.replace(r#""delta.identity."#, r#""unused."#);
        }
        let listing = self.list(Some(version)).await?;
        let (_, anchor) = listing.latest().ok_or_else(|| self.dropped())?;
        replay.finish(self, version, anchor.clone())
    }
}

#[derive(Debug)]
struct SnapshotTable {
    table: Arc<Table>,
    snapshot: Arc<Snapshot>,
    schema: SchemaRef,
}

impl SnapshotTable {
    fn new(table: &Arc<Table>, snapshot: Arc<Snapshot>) -> Self {
        let columns = (0..snapshot.definition.columns.len()).collect_vec();
        let schema = FileScan::new(table, &snapshot.definition, &columns, 0).schema();
        Self { table: Arc::clone(table), snapshot, schema }
    }
}

#[async_trait]
impl TableProvider for SnapshotTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let wanted = projection.cloned().unwrap_or_else(|| (0..self.schema.fields.len()).collect());
        // A count wants no column, but a batch gets its length from one.
        let (columns, kept) = if wanted.is_empty() { (vec![0], Some(Vec::new())) } else { (wanted, None) };
        let scan = FileScan::new(&self.table, &self.snapshot.definition, &columns, 0);
        let (schema, files) = (scan.schema(), &self.snapshot.files);
        let count = session.config().target_partitions().min(files.len()).max(1);
        let share = |first: usize| {
            let files = files.iter().skip(first).step_by(count).cloned().collect();
            Arc::new(Files { scan: Arc::clone(&scan), schema: Arc::clone(&schema), files }) as _
        };
        let partitions = (0..count).map(share).collect();
        Ok(Arc::new(StreamingTableExec::try_new(schema, partitions, kept.as_ref(), [], false, limit)?))
    }
}

#[derive(Debug)]
struct Files {
    scan: Arc<FileScan>,
    schema: SchemaRef,
    files: Vec<Arc<DataFile>>,
}

impl PartitionStream for Files {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let scan = Arc::clone(&self.scan);
        let files = stream::iter(self.files.clone())
            .then(move |file| Arc::clone(&scan).pieces_within(file, 0..u64::MAX));
        let pieces = files.map_ok(|pieces| stream::iter(pieces).map(Piece::read)).try_flatten();
        let batches = pieces.try_flatten().map_err(DataFusionError::from);
        Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.schema), batches))
    }
}
