//! Commits that create a table or change its metadata.

use std::collections::BTreeMap;

use arrow::datatypes::Schema;
use datafusion_insert_new::key_columns::check_properties;
use datafusion_insert_new::{Result, WriteOutcome};
use insert_new_common::invalid;
use insert_new_common::names;
use insert_new_delta::metadata::MetadataUpdate;
use insert_new_delta::write::new_metadata;
use itertools::Itertools;

use super::operation::PlainOperation;
use super::rows::{Rows, require_met};
use crate::define::clustering_domain;
use crate::table::{TableHandle, Version};

/// Creates the table that `update` declares, with `rows`, in one commit.
pub async fn create_table(
    table: &TableHandle,
    update: MetadataUpdate,
    partitioned_by: &[String],
    clustered_by: Option<&[Vec<String>]>,
    rows: Option<Rows>,
) -> Result<WriteOutcome> {
    if table.open().await?.is_some() {
        return Err(table.changed("another writer created it", None));
    }
    if let Some(twice) = names::repeated(&update.columns.iter().map(|column| column.name()).collect_vec()) {
        return Err(invalid!("the column {twice} is named twice; names ignore letter case"));
    }
    let plain = new_metadata(table, &Schema::new(update.columns.clone()), partitioned_by)?;
    // A query's types become storable ones here, and the declared nullability and metadata stay.
    let columns = update.columns.iter().zip(&plain.columns);
    let columns =
        columns.map(|(declared, stored)| (**declared).clone().with_data_type(stored.data_type().clone()));
    let update = MetadataUpdate { columns: columns.collect(), ..update };
    let metadata = plain.updated(table, &update)?;
    check_properties(&metadata, &update.properties)?;

    let parameters = [("partitionBy", serde_json::json!(partitioned_by).to_string())].into();
    let clustering = clustered_by.map(|columns| clustering_domain(&metadata, columns)).transpose()?;
    let mut operation = PlainOperation::new(table, None, metadata, "CREATE TABLE", parameters);
    operation.domains.extend(clustering);
    if let Some(rows) = rows {
        operation.info.operation = "CREATE TABLE AS SELECT";
        operation.rows = Some(rows.plan(table, None, &operation.metadata, false).await?);
    }
    let has_rows = operation.rows.is_some();
    let (inserted, mut outcome) = operation.commit().await?;
    outcome.counts.extend(has_rows.then(|| ("inserted".to_owned(), inserted)));
    Ok(outcome)
}

/// Changes the table's metadata. A new constraint must hold for every stored row.
pub async fn alter_table(
    version: &Version,
    update: &MetadataUpdate,
    name: &'static str,
    parameters: BTreeMap<&'static str, String>,
) -> Result<WriteOutcome> {
    let table = version.table();
    let before = &version.snapshot.metadata;
    let mut operation = PlainOperation::on(version, name, parameters);
    operation.metadata = before.updated(table, update)?;
    check_properties(&operation.metadata, &update.properties)?;
    if operation.metadata == *before {
        return Ok(version.outcome(None));
    }
    if let Some(added) =
        operation.metadata.checks().into_iter().find(|check| !before.checks().contains(check))
        && update.columns.is_empty()
        && update.renamed.is_none()
    {
        require_met(version, added).await?;
        operation.read_all_rows = true;
    }
    Ok(operation.commit().await?.1)
}
