//! Chooses each column's encoding and codec, from the first rows of a file.

use std::io;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::FieldRef;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::basic::{Compression, GzipLevel, ZstdLevel};
use datafusion::parquet::file::properties::{EnabledStatistics, WriterProperties};
use datafusion::parquet::schema::types::ColumnPath;
use insert_new_common::Result;
use insert_new_common::keys::{KeyTable, Keys};
use insert_new_common::memory::own_bytes;

use crate::metadata::properties::Properties;

const SAMPLE_ROWS: usize = 2048;
/// With less of a column, Snappy would find too few repeats to be judged.
const MIN_TRIAL_BYTES: usize = 16 << 10;
/// Four of Snappy's blocks.
const MAX_TRIAL_BYTES: usize = 256 << 10;

/// The table's codec, and the extension of its files.
pub(super) fn codec(table: &Properties) -> (Compression, &'static str) {
    match table.codec.as_deref().unwrap_or_default() {
        "uncompressed" | "none" => (Compression::UNCOMPRESSED, "parquet"),
        "gzip" => (Compression::GZIP(GzipLevel::default()), "gz.parquet"),
        "zstd" => (Compression::ZSTD(ZstdLevel::default()), "zstd.parquet"),
        "lz4_raw" => (Compression::LZ4_RAW, "lz4raw.parquet"),
        _ => (Compression::SNAPPY, "snappy.parquet"),
    }
}

/// `columns` are the file's fields, each with its first values.
pub(super) fn writer_properties<'a>(
    table: &Properties,
    columns: impl Iterator<Item = (&'a FieldRef, &'a ArrayRef)>,
) -> Result<WriterProperties> {
    let mut properties = WriterProperties::builder().set_compression(codec(table).0);
    for (field, values) in columns.filter(|(field, _)| !field.data_type().is_nested()) {
        let sample = values.slice(0, values.len().min(SAMPLE_ROWS));
        if !is_mostly_distinct(&sample)? {
            continue;
        }
        let path = ColumnPath::new(vec![field.name().clone()]);
        // Parquet would give up the dictionary too, but only after hashing 1 MB in every row group.
        properties = properties.set_column_dictionary_enabled(path.clone(), false);
        // Decompressing random keys would be over half of every later load.
        if table.codec.is_none() && resists_snappy(&sample)? {
            properties = properties.set_column_compression(path, Compression::UNCOMPRESSED);
        }
    }
    Ok(properties.build())
}

fn is_mostly_distinct(sample: &ArrayRef) -> Result<bool> {
    Ok(KeyTable::new(Keys::new([sample])?, None).distinct() * 100 > sample.len() * 95)
}

/// Whether Snappy saves less than an eighth, as with UUIDs and hashes. False if `sample` is too small to tell.
fn resists_snappy(sample: &ArrayRef) -> Result<bool> {
    let sample = RecordBatch::try_from_iter([("sample", Arc::clone(sample))])?;
    let bytes = own_bytes(&sample);
    if bytes < MIN_TRIAL_BYTES {
        return Ok(false);
    }
    let properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_dictionary_enabled(false)
        .set_statistics_enabled(EnabledStatistics::None);
    let mut writer = ArrowWriter::try_new(io::sink(), sample.schema(), Some(properties.build()))?;
    let rows = sample.num_rows().div_ceil(bytes.div_ceil(MAX_TRIAL_BYTES));
    writer.write(&sample.slice(0, rows))?;
    let footer = writer.close()?;
    let chunk = footer.row_group(0).column(0);
    Ok(chunk.compressed_size() * 8 > chunk.uncompressed_size() * 7)
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use arrow::array::{Int64Array, StringViewArray};
    use arrow::datatypes::Field;
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    fn chosen(values: &ArrayRef, named: Option<&str>) -> Compression {
        let configuration = named.map(|codec| ("delta.parquet.compression.codec".into(), codec.into()));
        let table = Properties::new(&HashMap::from_iter(configuration));
        let field = Arc::new(Field::new("k", values.data_type().clone(), true));
        writer_properties(&table, [(&field, values)].into_iter()).unwrap().compression(&"k".into())
    }

    #[test]
    fn a_column_that_snappy_hardly_shrinks_is_stored_plain_unless_the_table_names_a_codec() {
        let mut random = StdRng::seed_from_u64(1);
        let uuids = (0..5000).map(|_| uuid::Uuid::from_u128(random.random()).to_string());
        let uuids: ArrayRef = Arc::new(StringViewArray::from_iter_values(uuids));
        assert_eq!(chosen(&uuids, None), Compression::UNCOMPRESSED);
        assert_eq!(chosen(&uuids, Some("snappy")), Compression::SNAPPY);
        assert_eq!(chosen(&uuids.slice(0, 10), None), Compression::SNAPPY);

        let serial: ArrayRef = Arc::new(Int64Array::from_iter_values(0..5000));
        let links = (0..5000).map(|id| format!("https://example.com/orders/{id}"));
        let links: ArrayRef = Arc::new(StringViewArray::from_iter_values(links));
        assert_eq!([chosen(&serial, None), chosen(&links, None)], [Compression::SNAPPY; 2]);
    }
}
