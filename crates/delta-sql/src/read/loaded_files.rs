//! `loaded_files(table)`: what the ledgers of `new_files` hold.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray};
use datafusion_insert_new::Result;
use datafusion_insert_new::ledger::Ledger;
use insert_new_common::Notices;
use itertools::Itertools;

use crate::table::TableHandle;

pub(super) async fn entries(table: &TableHandle) -> Result<RecordBatch> {
    let ledgers = Ledger::all(table, &table.snapshot().await?, &Notices::of(table.state.config())).await?;
    let rows = ledgers
        .iter()
        .flat_map(|ledger| ledger.entries().into_iter().map(|(load, file)| (&ledger.name, load, file)));
    let rows = rows.collect_vec();
    let loads = || rows.iter().map(|(_, load, _)| load);
    let files = || rows.iter().map(|(.., file)| file);
    let times =
        TimestampMicrosecondArray::from_iter_values(loads().map(|load| load.loaded_at.saturating_mul(1000)));
    let columns: [(&str, ArrayRef); 7] = [
        ("file", Arc::new(StringArray::from_iter_values(files().map(|file| &file.url)))),
        ("size", Arc::new(Int64Array::from_iter_values(files().map(|file| file.size.cast_signed())))),
        ("loaded_at", Arc::new(times.with_timezone("UTC"))),
        ("version", Arc::new(Int64Array::from_iter_values(loads().map(|load| load.version.cast_signed())))),
        ("run_id", Arc::new(StringArray::from_iter_values(loads().map(|load| &load.run)))),
        ("quarantined", Arc::new(BooleanArray::from(files().map(|file| file.quarantined).collect_vec()))),
        ("name", Arc::new(StringArray::from_iter_values(rows.iter().map(|(name, ..)| name)))),
    ];
    Ok(RecordBatch::try_from_iter(columns)?)
}
