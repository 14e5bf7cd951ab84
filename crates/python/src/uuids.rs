//! A frame's UUIDs reach the engine as text. A table may hold them as 16 bytes, as Parquet does, and there the text
//! would be another key.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, FixedSizeBinaryArray, StringViewArray};
use datafusion::arrow::datatypes::Field;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::{DataFrame, decode, ident, lit, replace};
use datafusion_insert_new::Result;
use datafusion_insert_new::target::{Target, target_table};
use insert_new_common::names;
use pyo3::prelude::*;
use uuid::Uuid;

use crate::value_error;

pub const EXTENSION: &str = "arrow.uuid";

pub fn marked(field: Field) -> Field {
    field.with_metadata([("ARROW:extension:name".to_owned(), EXTENSION.to_owned())].into())
}

pub fn as_text(uuids: &FixedSizeBinaryArray) -> PyResult<ArrayRef> {
    let spell = |bytes| Uuid::from_slice(bytes).map(|uuid| uuid.to_string());
    let texts = uuids.iter().map(|bytes| bytes.map(spell).transpose());
    Ok(Arc::new(texts.collect::<Result<StringViewArray, _>>().map_err(value_error)?))
}

/// The rows of `query`, with each column of `uuids` as bytes again if that is how the target holds it.
pub async fn fitted(
    state: SessionState,
    query: LogicalPlan,
    uuids: &[String],
    target: &Target,
) -> Result<DataFrame> {
    let snapshot = match uuids {
        [] => None,
        _ => target_table(&state, target).await?.open().await?,
    };
    let mut rows = DataFrame::new(state, query);
    for field in snapshot.iter().flat_map(|snapshot| snapshot.metadata.columns.iter()) {
        if field.data_type().is_binary()
            && let Some(at) = names::position(uuids, field.name())
        {
            let digits = replace(ident(&uuids[at]), lit("-"), lit(""));
            rows = rows.with_column(&uuids[at], decode(digits, lit("hex")))?;
        }
    }
    Ok(rows)
}
