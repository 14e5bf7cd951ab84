//! What only Parquet and Arrow have.

use std::sync::Arc;

use arrow::array::{FixedSizeBinaryArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema};
use bytes::Bytes;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::data_type::{
    DataType as Physical, FixedLenByteArrayType, Int32Type, Int96, Int96Type,
};
use datafusion::parquet::file::metadata::{KeyValue, ParquetMetaDataReader, ParquetMetaDataWriter};
use datafusion::parquet::file::properties::{WriterProperties, WriterPropertiesBuilder};
use datafusion::parquet::file::writer::SerializedFileWriter;
use datafusion::parquet::schema::parser::parse_message_type;

use super::formats::{encode, rows};
use super::{expect, query};

const ALL: &str = "SELECT * FROM '{}/a.parquet'";

/// A file of one required `column`, without an Arrow schema.
fn plain_parquet<T: Physical>(
    column: &str,
    values: &[T::T],
    footer: &[(&str, &str)],
) -> [(&'static str, Vec<u8>); 1] {
    let schema = parse_message_type(&format!("message m {{ required {column}; }}")).unwrap();
    let footer =
        footer.iter().map(|(key, value)| KeyValue::new(key.to_string(), value.to_string())).collect();
    let properties = WriterProperties::builder().set_key_value_metadata(Some(footer)).build();
    let mut writer = SerializedFileWriter::new(Vec::new(), schema.into(), properties.into()).unwrap();
    let mut group = writer.next_row_group().unwrap();
    let mut chunk = group.next_column().unwrap().unwrap();
    chunk.typed::<T>().write_batch(values, None, None).unwrap();
    chunk.close().unwrap();
    group.close().unwrap();
    [("a.parquet", writer.into_inner().unwrap())]
}

async fn parquet_with(sql: &str, properties: WriterPropertiesBuilder) -> Vec<u8> {
    let rows = rows(sql).await;
    let mut writer = ArrowWriter::try_new(Vec::new(), rows.schema(), Some(properties.build())).unwrap();
    writer.write(&rows).unwrap();
    writer.into_inner().unwrap()
}

fn int96(julian_day: u32, nanos: u32) -> Int96 {
    Int96::from(vec![nanos, 0, julian_day])
}

const DAY_1970: u32 = 2_440_588;

#[tokio::test]
async fn int96_reaches_the_ends_of_time() {
    let file = plain_parquet::<Int96Type>("int96 at", &[int96(1_721_426, 0), int96(5_373_484, 0)], &[]);
    expect(&file, ALL, "at TIMESTAMP | 0001-01-01T00:00:00 | 9999-12-31T00:00:00").await;
}

#[tokio::test]
async fn int96_does_not_shift_with_the_session() {
    let file = plain_parquet::<Int96Type>("int96 at", &[int96(DAY_1970, 0)], &[]);
    for (column, expected) in [
        ("TIMESTAMPTZ", "TIMESTAMPTZ | 1970-01-01T00:00:00Z"),
        ("TIMESTAMP", "TIMESTAMP | 1970-01-01T00:00:00"),
    ] {
        let sql = format!(
            "INSERT NEW INTO '{{}}/t' (at) KEYS (at) VALUES ({column} '1970-01-01 00:00:00');; SET TIME ZONE 'Asia/Tokyo';; \
             INSERT NEW INTO '{{}}/t' KEYS (at) {ALL};; SELECT * FROM '{{}}/t'"
        );
        expect(&file, &sql, &format!("at {expected}")).await;
    }
}

#[tokio::test]
async fn int96_is_spelt_without_a_zone_in_a_text_key() {
    let file = plain_parquet::<Int96Type>("int96 at", &[int96(DAY_1970, 0)], &[]);
    for zone in ["UTC", "Asia/Tokyo"] {
        let sql = format!(
            "SET TIME ZONE '{zone}';; INSERT NEW INTO '{{}}/t' KEYS (k) SELECT at::text AS k FROM '{{}}/a.parquet' RETURNING k"
        );
        expect(&file, &sql, "k STRING | 1970-01-01T00:00:00").await;
    }
}

#[tokio::test]
async fn int96_keys_that_differ_in_nanoseconds_do_not_become_one() {
    let file = plain_parquet::<Int96Type>("int96 at", &[int96(5_373_484, 1000), int96(5_373_484, 1001)], &[]);
    expect(&file, &format!("INSERT NEW INTO '{{}}/t' KEYS (at) {ALL}"), "!a.parquet..row 2..key column at")
        .await;
}

#[tokio::test]
async fn the_legacy_calendar_gives_the_dates_that_spark_shows() {
    // The Julian 1 January of the year 1000.
    let footer = [("org.apache.spark.version", "2.4.8")];
    let file = plain_parquet::<Int32Type>("int32 day (DATE)", &[-354_280], &footer);
    expect(&file, &format!("{ALL} WHERE day = '1000-01-01'"), "day DATE | 1000-01-01").await;
}

#[tokio::test]
async fn a_uuid_is_spelt_out_for_a_text_column() {
    let known = "00000000-0000-0000-0000-000000000000";
    let uuids = [[0; 16], [0xab; 16]];
    let [parquet] = plain_parquet::<FixedLenByteArrayType>(
        "fixed_len_byte_array(16) id (UUID)",
        &uuids.map(|id| id.to_vec().into()),
        &[],
    );
    let extension = [("ARROW:extension:name".to_owned(), "arrow.uuid".to_owned())];
    let field = Field::new("id", DataType::FixedSizeBinary(16), false).with_metadata(extension.into());
    let ids = Arc::new(FixedSizeBinaryArray::try_from_iter(uuids.iter()).unwrap());
    let arrow = encode(&RecordBatch::try_new(Schema::new(vec![field]).into(), vec![ids]).unwrap(), "arrow");
    for (name, bytes) in [parquet, ("a.arrow", arrow)] {
        let sql = format!(
            "INSERT NEW INTO '{{}}/t' (id) KEYS (id) VALUES ('{known}');; \
             INSERT NEW INTO '{{}}/t' KEYS (id) SELECT * FROM '{{}}/{name}' RETURNING id"
        );
        expect(&[(name, bytes)], &sql, "id STRING | abababab-abab-abab-abab-abababababab").await;
    }
}

#[tokio::test]
async fn a_footer_that_counts_no_rows_is_overruled_by_its_row_groups() {
    let mut bytes = encode(&rows("SELECT * FROM (VALUES (1), (2), (3)) v (id)").await, "parquet");
    // The file's count of 3, followed by the list of one row group.
    let at = bytes.windows(4).position(|four| four == b"\x16\x06\x19\x1c").unwrap();
    bytes[at + 1] = 0;
    let footer = ParquetMetaDataReader::new().parse_and_finish(&Bytes::from(bytes.clone())).unwrap();
    assert_eq!(footer.file_metadata().num_rows(), 0);
    let file = [("a.parquet", bytes)];
    expect(&file, ALL, "id BIGINT | 1 | 2 | 3").await;
    expect(&file, "SELECT count(*) AS n FROM '{}/a.parquet'", "n BIGINT | 3").await;
}

#[tokio::test]
async fn a_dictionary_at_offset_zero_is_none() {
    let properties = WriterProperties::builder().set_dictionary_enabled(false);
    let mut bytes = parquet_with("SELECT 7 AS id", properties).await;
    let mut footer =
        ParquetMetaDataReader::new().parse_and_finish(&Bytes::from(bytes.clone())).unwrap().into_builder();
    let mut groups = footer.take_row_groups();
    let chunk = &mut groups[0].columns_mut()[0];
    *chunk = chunk.clone().into_builder().set_dictionary_page_offset(Some(0)).build().unwrap();
    ParquetMetaDataWriter::new(&mut bytes, &footer.set_row_groups(groups).build()).finish().unwrap();
    expect(&[("a.parquet", bytes)], ALL, "id BIGINT | 7").await;
}

#[tokio::test]
async fn filters_skip_folders_and_row_groups() {
    let mut files = Vec::new();
    for name in ["in/day=1/a.parquet", "in/day=2/a.parquet"] {
        let properties = WriterProperties::builder().set_max_row_group_row_count(Some(10));
        files.push((
            name,
            parquet_with("SELECT value::int AS id, value::bigint unsigned AS n,  'n' || value AS name FROM range(10, 90)", properties)
                .await,
        ));
    }
    let borrowed: Vec<_> = files.iter().map(|(name, bytes)| (*name, bytes.as_slice())).collect();
    for filter in ["id = 42", "name = 'n42'", "n = 42", "id > 41 AND id < 43"] {
        let sql = format!(
            "SELECT id, line FROM read_parquet('{{}}/in', line_column => 'line') WHERE day || '' = '2' AND {filter}"
        );
        expect(&files, &sql, "id INT, line BIGINT | 42, 33").await;
        let plan = query(&borrowed, &format!("EXPLAIN ANALYZE {sql}")).await.unwrap();
        assert!(plan.contains("files=1,") && plan.contains("row_groups_read=1]"), "{plan}");
    }
}

/// Each case is two files' queries, and the table.
async fn check_drift(cases: &[(&str, &str, &str)]) {
    for (one, other, expected) in cases {
        for extension in ["parquet", "arrow"] {
            let mut files = Vec::new();
            for (name, value) in [("1", one), ("2", other)] {
                files.push((
                    format!("{name}.{extension}"),
                    encode(&rows(&format!("SELECT {value} AS v")).await, extension),
                ));
            }
            expect(&files, "SELECT * FROM '{}'", expected).await;
        }
    }
}

#[tokio::test]
async fn a_united_type_changes_no_value() {
    check_drift(&[
        ("1::tinyint", "4000000000::int unsigned", "v BIGINT | 1 | 4000000000"),
        ("1.5::decimal(3, 1)", "100000", "v DECIMAL(20, 1) | 1.5 | 100000.0"),
        ("arrow_cast('a', 'Dictionary(Int8, Utf8)')", "arrow_cast('b', 'LargeUtf8')", "v STRING | a | b"),
        ("NULL", "true", "v BOOLEAN | ∅ | true"),
        ("[1::int]", "[5000000000]", "v ARRAY<BIGINT> | [1] | [5000000000]"),
        (
            "{a: 1::int}",
            "named_struct('b', 'x', 'A', 2)",
            "v STRUCT<a BIGINT, b STRING> | {a: 1, b: ∅} | {a: 2, b: x}",
        ),
        ("9007199254740993", "0.5", "!'/1..row 1..'9007199254740993'"),
        ("1", "DATE '2026-03-01'", "!column v is BIGINT in '/1..DATE in '/2..types"),
    ])
    .await;
}

#[tokio::test]
async fn a_column_of_nothing_but_null_has_no_say_in_the_type() {
    let null = encode(&rows("SELECT NULL::int AS v").await, "parquet");
    let date = encode(&rows("SELECT DATE '2026-03-01' AS v").await, "parquet");
    expect(&[("1.parquet", null), ("2.parquet", date)], "SELECT * FROM '{}'", "v DATE | ∅ | 2026-03-01")
        .await;
}

#[tokio::test]
async fn names_and_folder_values_keep_their_spelling() {
    let file =
        [("Month=03/a.parquet", encode(&rows(r#"SELECT 1 AS "City", 2 AS id, 3 AS "ID""#).await, "parquet"))];
    expect(
        &file,
        "SELECT * FROM '{}' WHERE city = 1",
        "City BIGINT, id BIGINT, ID BIGINT, Month STRING | 1, 2, 3, 03",
    )
    .await;
}

#[tokio::test]
async fn names_that_differ_only_in_case_are_matched_exactly() {
    let both = encode(&rows(r#"SELECT 1 AS id, 2 AS "ID""#).await, "parquet");
    let one = encode(&rows(r#"SELECT 3 AS "ID""#).await, "parquet");
    expect(
        &[("1.parquet", both), ("2.parquet", one)],
        "SELECT * FROM '{}'",
        "id BIGINT, ID BIGINT | 1, 2 | ∅, 3",
    )
    .await;
}

#[tokio::test]
async fn a_view_names_a_later_file_that_does_not_fit_it() {
    let file = [("1.parquet", encode(&rows("SELECT [1] AS v").await, "parquet"))];
    let sql =
        "CREATE VIEW v AS SELECT * FROM '{}';; COPY (SELECT 'x' AS v) TO '{}/2.parquet';; SELECT * FROM v";
    expect(&file, sql, "!2.parquet..in column v").await;
}

#[tokio::test]
async fn datafusions_functions_about_files_still_work() {
    let file = [("a.parquet", encode(&rows("SELECT 1 AS id").await, "parquet"))];
    let sql = "SELECT right(name, 9) AS name FROM (SELECT input_file_name() AS name FROM '{}/a.parquet')";
    expect(&file, sql, "name STRING | a.parquet").await;
}

#[tokio::test]
async fn an_arrow_stream_that_is_cut_or_followed_by_another_is_refused() {
    let stream = encode(&rows("SELECT * FROM range(100)").await, "arrows");
    for broken in [stream.repeat(2), stream[..stream.len() - 100].to_vec()] {
        expect(&[("a.arrows", broken)], "SELECT * FROM '{}/a.arrows'", "!a.arrows..fetch it again").await;
    }
}

#[tokio::test]
async fn the_columns_of_a_lone_row_group_stay_aligned_when_several_cores_decode_them() {
    let sql = "SELECT value AS id, md5(value::text) AS a, [value, 1] AS list, md5((-value)::text) AS b FROM range(30000)";
    let files = [("a.parquet", encode(&rows(sql).await, "parquet"))];
    assert!(files[0].1.len() > 1 << 20);
    for cores in [1, 2, 8] {
        let sql = format!(
            "SET datafusion.execution.target_partitions = {cores};; \
             SELECT count(*) AS n, sum(id) AS total FROM '{{}}/a.parquet' \
             WHERE a = md5(id::text) AND list[1] = id AND b = md5((-id)::text)"
        );
        expect(&files, &sql, "n BIGINT, total BIGINT | 30000, 449985000").await;
    }
}
