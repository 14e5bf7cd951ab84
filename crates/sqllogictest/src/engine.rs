//! A session as sqllogictest sees it: statements in, text out.

use std::path::Path;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_delta_sql::{DeltaSqlExt, Destructive};
use datafusion_file_readers::FileReadersExt;
use datafusion_insert_new::prelude::*;
use regex::Regex;
use sqllogictest::{AsyncDB, DBOutput, DefaultColumnType};

use crate::workers::Pair;
use crate::{Outcome, fixtures};

/// What differs from run to run, and what stands for it.
const VOLATILE: [(&str, &str); 3] = [
    (r"127\.0\.0\.1:\d+", "<worker>"),
    (r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", "<id>"),
    (r"(elapsed_compute|output_bytes|bytes_written)=[^,\]]+", "$1=<n>"),
];

#[derive(Debug)]
pub struct Failure(String);

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Failure {}

pub struct Engine {
    context: SessionContext,
    volatile: Vec<(Regex, &'static str)>,
}

impl Engine {
    pub fn new(scratch: &Path, partitions: usize, workers: Option<&Pair>) -> Result<Self, Failure> {
        let config = SessionConfig::new().with_information_schema(true).with_target_partitions(partitions);
        let scratch = format!("/?{}", regex::escape(scratch.to_string_lossy().trim_start_matches('/')));
        let patterns = [(scratch.as_str(), "<scratch>")].into_iter().chain(VOLATILE);
        let volatile =
            patterns.map(|(pattern, stand_in)| Ok((Regex::new(pattern)?, stand_in))).collect::<Outcome<_>>();
        let volatile = volatile.map_err(|error| Failure(error.to_string()))?;
        let context = SessionContext::new_with_config(config).with_delta_sql([]).with_file_readers();
        let context = workers.map_or(Ok(context.clone()), |workers| workers.serve(context));
        Ok(Self { context: context.map_err(|error| Failure(error.to_string()))?, volatile })
    }

    async fn query(&self, sql: &str) -> Outcome<DBOutput<DefaultColumnType>> {
        let results = self.context.run_sql(sql).execute().await?;
        let types: Vec<_> =
            results.schema().fields().iter().map(|field| column_type(field.data_type())).collect();
        let mut rows = Vec::new();
        for batch in results.into_batches().await? {
            rows.extend(self.rows(&batch)?);
        }
        Ok(if types.is_empty() { DBOutput::StatementComplete(0) } else { DBOutput::Rows { types, rows } })
    }

    fn rows(&self, batch: &RecordBatch) -> Outcome<Vec<Vec<String>>> {
        let options = FormatOptions::new().with_null("NULL");
        let columns = batch.columns().iter().map(|column| ArrayFormatter::try_new(column, &options));
        let columns = columns.collect::<Result<Vec<_>, _>>()?;
        let mut rows = Vec::new();
        for row in 0..batch.num_rows() {
            let cells = columns.iter().map(|column| self.steady(column.value(row).to_string()));
            let mut cells: Vec<_> =
                cells.map(|cell| if cell.is_empty() { "(empty)".into() } else { cell }).collect();
            // A plan gets a row for each line, indented with dashes because blanks are not compared.
            let plan = cells.pop_if(|last| last.contains('\n'));
            rows.extend(Some(cells).filter(|cells| !cells.is_empty()));
            for line in plan.iter().flat_map(|plan| plan.lines()) {
                let text = line.trim_start();
                rows.push(vec![format!("|{}{text}", "-".repeat(line.len() - text.len()))]);
            }
        }
        Ok(rows)
    }

    fn steady(&self, text: String) -> String {
        self.volatile
            .iter()
            .fold(text, |text, (pattern, stand_in)| pattern.replace_all(&text, *stand_in).into_owned())
    }
}

fn column_type(data_type: &DataType) -> DefaultColumnType {
    match data_type {
        _ if data_type.is_integer() => DefaultColumnType::Integer,
        _ if data_type.is_numeric() => DefaultColumnType::FloatingPoint,
        _ => DefaultColumnType::Text,
    }
}

#[async_trait]
impl AsyncDB for Engine {
    type Error = Failure;
    type ColumnType = DefaultColumnType;

    async fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>, Failure> {
        let result = match sql.strip_prefix('\\') {
            Some(fixture) if let Some(kinds) = fixture.strip_prefix("allow") => {
                let is_listed = |kind: &Destructive| kinds.contains(&format!("{kind:?}").to_lowercase());
                self.context =
                    self.context.clone().with_delta_sql(Destructive::ALL.iter().copied().filter(is_listed));
                Ok(DBOutput::StatementComplete(0))
            }
            Some(fixture) => {
                fixtures::apply(fixture).map(|()| DBOutput::StatementComplete(0)).map_err(|e| e.to_string())
            }
            None => self.query(sql).await.map_err(|error| error.to_string()),
        };
        result.map_err(|message| Failure(self.steady(message)))
    }

    async fn shutdown(&mut self) {}
}
