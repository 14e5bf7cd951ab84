//! The `TableProvider` for a set of files whose column types have been decided.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion_insert_new::NoticeKind;
use indexmap::IndexMap;
use insert_new_common::Notices;
use itertools::Itertools;

use crate::exec::FileScanExec;
use crate::file_set::FileSet;
use crate::plan::{Column, FilePlan, ScanConfig};

#[derive(Debug)]
pub struct FileTable {
    pub files: FileSet,
    pub schema: SchemaRef,
    pub columns: Vec<Column>,
}

#[async_trait]
impl TableProvider for FileTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    /// Ambiguous numbers and dates are reported here, so that only projected columns can fail a query.
    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let projection = projection.cloned().unwrap_or_else(|| (0..self.columns.len()).collect());
        let schema = Arc::new(self.schema.project(&projection)?);
        let profiles = self.files.current_profiles().await?;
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
            plans.extend(FilePlan::new(&scan, profile, &mut warn)?.map(Arc::new));
        }
        for (warning, (file, count)) in warnings {
            let others = if count > 1 { format!(" and {} more", count - 1) } else { String::new() };
            Notices::of(session.config()).warn(NoticeKind::File, format!("'{file}'{others}: {warning}"));
        }
        let columns = schema.fields.iter().map(|field| field.name()).join(", ");
        let details = format!(
            "{}('{}'), files={}, columns=[{columns}]",
            self.files.format.function(),
            self.files.path(),
            plans.len()
        );
        Ok(Arc::new(FileScanExec::new(details, schema, plans, self.files.options.concurrency)))
    }
}
