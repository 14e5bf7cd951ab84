//! The parsers without SQL around them, for the fuzzer.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::catalog::TableProvider;
use datafusion::execution::SessionState;
use datafusion::object_store::ObjectStoreExt;
use datafusion::object_store::memory::InMemory;
use datafusion::object_store::path::Path;
use datafusion::physical_plan::collect;
use datafusion_insert_new::{Error, Result};

use crate::csv::{Dialect, Record, Records};
use crate::file_set::{FileSet, Origin};
use crate::format::Format;
use crate::input::Input;
use crate::options::Options;
use crate::source::{Mentions, Source, Wants};

const COMMAS: Dialect = Dialect { delimiter: b',', quote: Some(b'"'), escape: None };

/// The fields of each record that is not an empty line. `None` if the quoting is malformed.
pub fn split_csv(text: &str) -> Option<Vec<Vec<String>>> {
    let mut records = Records::new(text, COMMAS, 1);
    let mut record = Record::default();
    let mut all = Vec::new();
    while records.read(&mut record).ok()? {
        let fields = record.fields.iter().map(|field| field.text.to_string());
        all.extend((!record.span.is_empty()).then(|| fields.collect()));
    }
    Some(all)
}

/// Where a chunk that starts with `bytes` would end.
pub fn cut_csv(bytes: &[u8]) -> usize {
    COMMAS.whole_records_len(bytes)
}

/// Reads `bytes` as `function` would read a file.
pub async fn read(
    state: &SessionState,
    function: &str,
    options: &[(String, String)],
    bytes: &[u8],
) -> Result<Vec<RecordBatch>> {
    let store = Arc::new(InMemory::new());
    let path = Path::from("file");
    let format = Format::of_function(function);
    let stored = async { store.put(&path, bytes.to_vec().into()).await.and(store.head(&path).await) };
    let meta = stored.await.map_err(|error| Error::storage("store the file", &error))?;
    let origin = Origin::One(Box::new(Input::stored("file", store, meta)));
    let options = Options::parse(state, format, options)?;
    let files = FileSet::open(state, origin, format, options, None).await?;
    let table = Source::new(files, &Mentions::default())?.table(&Wants::new())?;
    Ok(collect(table.scan(state, None, &[], None).await?, Arc::default()).await?)
}
