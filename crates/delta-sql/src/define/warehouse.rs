//! `SHOW TABLES`, with the Delta tables in the warehouse folder.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::compute::concat_batches;
use datafusion::common::TableReference;
use datafusion::error::DataFusionError;
use datafusion::prelude::SessionContext;
use datafusion_insert_new::Result;
use datafusion_insert_new::extension::{Command, Effect, Statement};
use datafusion_insert_new::settings::Settings;
use insert_new_delta::log::TableCache;
use itertools::Itertools;

use crate::grammar::Grammar;

pub fn show_tables(statement: &Statement) -> Result<Option<Command>> {
    let Some(warehouse) = Settings::of(statement.state.config_options()).warehouse else { return Ok(None) };
    if !statement.parse_opening(|parser| Ok(parser.takes("SHOW TABLES") && parser.ends().is_ok()))? {
        return Ok(None);
    }
    Ok(Some(Command::new(Effect::Reads, |context| async move {
        list(&context, &warehouse).await.map(Into::into)
    })))
}

async fn list(context: &SessionContext, warehouse: &str) -> Result<RecordBatch> {
    let state = context.state();
    let folder = TableCache::at(&state, warehouse)?.relative_store();
    let listing = folder.list_with_delimiter(None).await.map_err(DataFusionError::from)?;
    let mut names = Vec::new();
    for name in listing.common_prefixes.iter().filter_map(|folder| folder.filename()).sorted() {
        let table = TableCache::at(&state, &format!("{}/{name}", warehouse.trim_end_matches('/')))?;
        // A registered name hides the folder of that name.
        if !context.table_exist(TableReference::bare(name))? && table.exists().await? {
            names.push(name);
        }
    }
    let defaults = &state.config_options().catalog;
    let each = |text: &str| Arc::new(StringArray::from(vec![text; names.len()])) as ArrayRef;
    let stored = RecordBatch::try_from_iter([
        ("table_catalog", each(&defaults.default_catalog)),
        ("table_schema", each(&defaults.default_schema)),
        ("table_name", Arc::new(StringArray::from(names.clone()))),
        ("table_type", each("BASE TABLE")),
    ])?;
    let registered = if defaults.information_schema {
        context.sql("SHOW TABLES").await?.collect().await?
    } else {
        Vec::new()
    };
    Ok(concat_batches(&stored.schema(), std::iter::once(&stored).chain(&registered))?)
}
