//! A Delta table for queries: the latest version, an earlier one, or the change feed.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::project_schema;
use datafusion::datasource::physical_plan::wrap_partition_type_in_dict;
use datafusion::error::Result as DataFusionResult;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_expr::conjunction_opt;
use insert_new_common::nodes::Plan;
use insert_new_common::{Result, invalid};
use parking_lot::Mutex;

use super::exec::DeltaScanExec;
use super::file_scan::{FileRows, FileScan, ScanFile};
use super::partitions::{in_partitions, is_partition_filter};
use super::positions::RowColumn;
use super::predicate::PredicateFilter;
use super::pushdown::{PushedPredicate, scan_partitions};
use crate::log::{Snapshot, Table};
use crate::metadata::{TableMetadata, with_views};

#[derive(Debug)]
pub struct DeltaTableProvider {
    pub table: Arc<Table>,
    /// A scan of all columns, as the table was when a statement last looked.
    columns: Mutex<Arc<FileScan>>,
    /// The files and what `EXPLAIN` calls them. `None` follows the table from statement to statement.
    fixed: Option<(Vec<ScanFile>, String)>,
    /// Whether `columns` stays as it is when the table's schema changes.
    keeps_columns: bool,
}

impl DeltaTableProvider {
    /// The table as a catalog holds it: each statement sees its latest version.
    pub async fn latest(table: &Arc<Table>, session: &dyn Session) -> Result<Self> {
        let columns = query_scan(table, &table.snapshot(session).await?.metadata, session);
        Ok(Self { table: Arc::clone(table), columns: columns.into(), fixed: None, keeps_columns: false })
    }

    /// The table at `version`. If its files are gone, the error names log clean-up or VACUUM as the cause.
    pub async fn at_version(table: &Arc<Table>, version: u64, session: &dyn Session) -> Result<Self> {
        let latest = table.snapshot(session).await?;
        let snapshot = table.snapshot_at(version, &latest).await?;
        table.require_files(&snapshot, &latest).await?;
        Ok(Self::of_snapshot(table, &snapshot, session))
    }

    pub fn of_snapshot(table: &Arc<Table>, snapshot: &Snapshot, session: &dyn Session) -> Self {
        let (files, source) = files_of(snapshot);
        Self::of_files(query_scan(table, &snapshot.metadata, session), files, source)
    }

    pub(crate) fn of_files(columns: Arc<FileScan>, files: Vec<ScanFile>, source: String) -> Self {
        Self {
            table: Arc::clone(&columns.table),
            columns: columns.into(),
            fixed: Some((files, source)),
            keeps_columns: true,
        }
    }

    /// Some rows of `snapshot`, with the columns that say where each is stored.
    pub fn of_rows(
        table: &Arc<Table>,
        snapshot: &Snapshot,
        files: Vec<ScanFile>,
        session: &dyn Session,
    ) -> Self {
        let scan = query_scan(table, &snapshot.metadata, session);
        let scan = scan.with_row_columns(&[RowColumn::File, RowColumn::Position, RowColumn::Id]);
        Self::of_files(scan, files, format!("version={}", snapshot.version))
    }

    /// A copy for a plan that may outlive its statement, as a view does. A plan knows columns by their positions,
    /// so the copy keeps its columns, and finds them by name in each later version.
    pub fn with_fixed_columns(&self) -> Self {
        let columns = Arc::clone(&self.columns.lock()).into();
        Self { table: Arc::clone(&self.table), columns, fixed: self.fixed.clone(), keeps_columns: true }
    }

    pub fn is_latest(&self) -> bool {
        self.fixed.is_none()
    }

    /// Updates the schema to that of the statement's snapshot, and returns the snapshot.
    pub async fn refresh(&self, session: &dyn Session) -> Result<Arc<Snapshot>> {
        let snapshot = self.table.snapshot(session).await?;
        if !self.keeps_columns {
            *self.columns.lock() = query_scan(&self.table, &snapshot.metadata, session);
        }
        Ok(snapshot)
    }

    async fn files(
        &self,
        session: &dyn Session,
        read: Option<&Vec<usize>>,
    ) -> Result<(Arc<FileScan>, Vec<ScanFile>, String)> {
        let planned = Arc::clone(&self.columns.lock());
        if let Some((files, source)) = self.fixed.clone() {
            return Ok((planned, files, source));
        }
        let snapshot = self.refresh(session).await?;
        let columns = FileScan::with_schema(&self.table, &snapshot.metadata, planned.schema());
        let now = &snapshot.metadata;
        let then = &planned.metadata;
        let is_lost = |&column: &usize| {
            let planned = &then.columns[column];
            let now = now.columns.find(planned.name()).map(|(_, field)| field);
            now.is_none_or(|now| {
                now.data_type() != planned.data_type() || now.is_nullable() != planned.is_nullable()
            })
        };
        let lost = read
            .map_or_else(|| (0..then.columns.len()).find(is_lost), |read| read.iter().copied().find(is_lost));
        if let Some(column) = lost.filter(|_| self.keeps_columns) {
            return Err(invalid!(
                "'{}' no longer has the column {} as it was when this view or plan was made; make that again",
                self.table,
                then.columns[column].name()
            ));
        }
        if (now.columns != then.columns && !self.keeps_columns)
            || now.partition_names() != then.partition_names()
        {
            return Err(self.table.changed("another writer changed its schema", None));
        }
        let (files, source) = files_of(&snapshot);
        Ok((columns, files, source))
    }
}

fn files_of(snapshot: &Snapshot) -> (Vec<ScanFile>, String) {
    (snapshot.files.iter().cloned().map(ScanFile::whole).collect(), format!("version={}", snapshot.version))
}

/// A scan of all columns in the types that queries get, which are also those that delta-rs gives.
fn query_scan(table: &Arc<Table>, metadata: &Arc<TableMetadata>, session: &dyn Session) -> Arc<FileScan> {
    let uses_views = session.config_options().execution.parquet.schema_force_view_types;
    let field = |(column, field): (usize, &FieldRef)| match field.data_type() {
        DataType::Utf8 | DataType::Binary if metadata.partition_columns.contains(&column) => {
            Field::clone(field).with_data_type(wrap_partition_type_in_dict(field.data_type().clone())).into()
        }
        _ if uses_views => with_views(field),
        _ => Arc::clone(field),
    };
    let fields: Fields = metadata.columns.iter().enumerate().map(field).collect();
    FileScan::with_schema(table, metadata, Arc::new(Schema::new(fields)))
}

fn keep(files: &mut Vec<ScanFile>, wanted: Vec<bool>) {
    let mut wanted = wanted.into_iter();
    files.retain(|_| wanted.next() != Some(false));
}

#[async_trait]
impl TableProvider for DeltaTableProvider {
    fn schema(&self) -> SchemaRef {
        self.columns.lock().schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> DataFusionResult<Vec<TableProviderFilterPushDown>> {
        let metadata = &Arc::clone(&self.columns.lock().metadata);
        let support = |filter: &&Expr| match is_partition_filter(filter, metadata) {
            true => TableProviderFilterPushDown::Exact,
            false => TableProviderFilterPushDown::Inexact,
        };
        Ok(filters.iter().map(support).collect())
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> DataFusionResult<Plan> {
        let (columns, mut files, source) = self.files(session, projection).await?;
        let (exact, inexact): (Vec<_>, Vec<_>) =
            filters.iter().cloned().partition(|filter| is_partition_filter(filter, &columns.metadata));
        if let Some(filter) = conjunction(exact) {
            let wanted = in_partitions(&columns, &files, filter, session)?;
            keep(&mut files, wanted);
        }

        let schema = project_schema(&columns.schema(), projection)?;
        let scan = FileScan::with_schema(&self.table, &columns.metadata, Arc::clone(&schema));
        let schema = schema.try_into()?;
        // A filter that cannot be planned by itself, as with a subquery, just prunes nothing.
        let predicate = conjunction_opt(
            inexact.iter().filter_map(|filter| session.create_physical_expr(filter.clone(), &schema).ok()),
        );
        if let Some(filter) =
            predicate.as_ref().and_then(|predicate| PredicateFilter::for_scan(&scan, predicate))
        {
            let wanted = scan.may_match(files.iter().map(|part| &part.file), &filter);
            keep(&mut files, wanted);
        }

        if let Some(limit) = limit.filter(|_| inexact.is_empty()) {
            let mut rows = 0;
            files.retain(|part| {
                let is_needed = rows < limit as u64;
                rows +=
                    part.file.live_rows().filter(|_| matches!(part.rows, FileRows::Within(_))).unwrap_or(0);
                is_needed
            });
        }

        let bytes: u64 = files.iter().map(|part| part.file.size()).sum();
        let partitions = scan_partitions(session.config_options(), files.len(), bytes);
        Ok(Arc::new(
            DeltaScanExec::new(scan, files, source, partitions).with_predicate(PushedPredicate(predicate)),
        ))
    }

    async fn insert_into(&self, _: &dyn Session, _: Plan, _: InsertOp) -> DataFusionResult<Plan> {
        Err(invalid!(
            "this INSERT is not supported on a Delta table; use INSERT NEW INTO ... KEYS (...), \
             or INSERT INTO ... with Delta SQL installed"
        )
        .into())
    }
}
