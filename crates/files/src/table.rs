//! The `TableProvider` for a set of files whose column types have been decided.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_expr::conjunction_opt;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_insert_new::NoticeKind;
use datafusion_insert_new::source_files::ORIGIN_COLUMNS;
use indexmap::IndexMap;
use insert_new_common::Notices;
use insert_new_delta::scan::scan_partitions;
use itertools::Itertools;

use crate::exec::{FilePart, FileScanExec};
use crate::file_set::FileSet;
use crate::format::Format;
use crate::plan::{Column, ColumnKind, FilePlan, ScanConfig};
use crate::prune::prune_files;

#[derive(Debug)]
pub struct FileTable {
    pub files: FileSet,
    pub schema: SchemaRef,
    pub columns: Vec<Column>,
}

impl FileTable {
    /// This table, followed by each row's file and line.
    pub fn with_origins(&self) -> Self {
        let added = ORIGIN_COLUMNS.into_iter().zip([DataType::Utf8View, DataType::Int64]);
        let added = added.map(|(name, data_type)| Arc::new(Field::new(name, data_type, true)));
        let schema = Arc::new(Schema::new(self.schema.fields.iter().cloned().chain(added).collect_vec()));
        let columns =
            self.columns.iter().cloned().chain([ColumnKind::File, ColumnKind::Line].map(Column::added));
        Self { files: self.files.clone(), schema, columns: columns.collect() }
    }

    /// `report` is given the readers' warnings.
    pub async fn plan_scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        report: &mut (dyn FnMut(String) + Send),
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let projection = projection.cloned().unwrap_or_else(|| (0..self.columns.len()).collect());
        let schema = Arc::new(self.schema.project(&projection)?);
        let profiles = self.files.current_profiles(session).await?;
        let scan = ScanConfig {
            format: self.files.format,
            options: &self.files.options,
            table_schema: &self.schema,
            columns: &self.columns,
            projection: &projection,
            projected_schema: &schema,
        };
        // Report each distinct warning once, with the number of files that it applies to.
        let (mut plans, mut warnings) = (Vec::new(), IndexMap::<String, (&str, usize)>::new());
        for profile in profiles.iter() {
            let mut warn = |warning| warnings.entry(warning).or_insert((&profile.input.name, 0)).1 += 1;
            profile.warnings.iter().cloned().for_each(&mut warn);
            match FilePlan::new(&scan, profile, &mut warn) {
                Err(error) if self.files.set_aside(&error) => {}
                plan => plans.extend(plan?.map(Arc::new)),
            }
        }
        for (warning, (file, count)) in warnings {
            let others = if count > 1 { format!(" and {} more", count - 1) } else { String::new() };
            report(format!("'{file}'{others}: {warning}"));
        }
        let columns = Arc::clone(&schema).try_into()?;
        // A filter that cannot be planned by itself, as with a subquery, just prunes nothing.
        let filters = filters
            .iter()
            .filter_map(|filter| session.create_physical_expr(filter.clone(), &columns).ok())
            .collect_vec();
        filters.iter().for_each(|filter| prune_files(&mut plans, filter, &schema));

        let format = self.files.format;
        let names = schema.fields.iter().map(|field| field.name()).join(", ");
        let details = format!(
            "{}('{}'), files={}, columns=[{names}]",
            format.function(),
            self.files.path(),
            plans.len()
        );
        let bytes = plans.iter().map(|plan| plan.input.size()).sum();
        let partitions =
            if format.is_text() { 1 } else { scan_partitions(session.config_options(), plans.len(), bytes) };
        let parts = plans.into_iter().map(FilePart::whole).collect();
        let scan = FileScanExec::new(format, schema, parts, partitions);
        Ok(Arc::new(
            scan.described(details)
                .with_filter(conjunction_opt(filters).filter(|_| format == Format::Parquet)),
        ))
    }
}

#[async_trait]
impl TableProvider for FileTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    /// Text is never pruned: its first pass has read all of it, and its bad rows are reported whatever the filter.
    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        use TableProviderFilterPushDown::{Inexact, Unsupported};
        Ok(vec![if self.files.format.is_text() { Unsupported } else { Inexact }; filters.len()])
    }

    /// Ambiguous numbers and dates are reported here, so that only projected columns can fail a query.
    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let notices = Notices::of(session.config());
        self.plan_scan(session, projection, filters, &mut |warning| notices.warn(NoticeKind::File, warning))
            .await
    }
}
