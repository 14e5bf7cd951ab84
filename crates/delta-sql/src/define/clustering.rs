//! `CLUSTER BY`. The columns are kept in a metadata domain, and `OPTIMIZE` does the clustering.

use arrow::datatypes::DataType;
use datafusion_insert_new::Result;
use insert_new_common::invalid;
use insert_new_delta::actions::CLUSTERING_DOMAIN;
use insert_new_delta::expression::type_name;
use insert_new_delta::metadata::{TableMetadata, fields_at};
use itertools::Itertools;
use sqlparser::parser::Parser;

use crate::change::column_path;
use crate::grammar::{Grammar, Parsed};

pub(super) const FEATURES: [&str; 2] = ["clustering", "domainMetadata"];
/// Spark's limit.
const MAX_COLUMNS: usize = 4;

/// `(column, ...)` or `NONE`
pub(super) fn columns(parser: &mut Parser<'_>) -> Parsed<Vec<Vec<String>>> {
    if parser.takes("NONE") { Ok(Vec::new()) } else { parser.list(column_path) }
}

/// The domain that clusters a table by `columns`, and its configuration.
pub fn clustering_domain(
    metadata: &TableMetadata,
    columns: &[Vec<String>],
) -> Result<(&'static str, Option<String>)> {
    if !metadata.partition_columns.is_empty() {
        return Err(invalid!(
            "a table cannot be both partitioned and clustered; use one of PARTITIONED BY and CLUSTER BY"
        ));
    }
    let physical = |path: &Vec<String>| {
        let name = path.join(".");
        let (positions, physical) = metadata
            .find_path(path)
            .ok_or_else(|| invalid!("CLUSTER BY names {name}, which the table lacks"))?;
        match fields_at(&metadata.columns, &positions).last().map(|field| field.data_type()) {
            Some(kind)
                if kind.is_nested()
                    || matches!(kind, DataType::Binary | DataType::Boolean | DataType::Null) =>
            {
                Err(invalid!(
                    "cannot cluster by {name}, which is {}; choose a number, a time or text",
                    type_name(kind)
                ))
            }
            _ => Ok(physical),
        }
    };
    let physical: Vec<_> = columns.iter().map(physical).try_collect()?;
    if physical.len() > MAX_COLUMNS || !physical.iter().all_unique() {
        return Err(invalid!("CLUSTER BY takes at most {MAX_COLUMNS} columns, each once"));
    }
    Ok((CLUSTERING_DOMAIN, Some(serde_json::json!({ "clusteringColumns": physical }).to_string())))
}
