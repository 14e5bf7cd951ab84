//! Seeded random batches against plain models.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringArray};
use arrow::compute::{CastOptions, cast, cast_with_options};
use arrow::datatypes::{DataType, Int64Type, TimeUnit};
use datafusion::parquet::file::properties::WriterProperties;
use datafusion::prelude::col;
use itertools::{Itertools, iproduct};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::world::{TABLE, World, register};
use datafusion_insert_new::prelude::*;
use datafusion_insert_new::{
    Concurrency, Conflicts, Duplicates as D, EmptySource, Error, InvalidRows, NullKeys, SchemaEvolution,
};

/// Each key type with awkward values, as text. Texts that are one key have one [`identity`].
fn key_types() -> Vec<(DataType, Vec<String>)> {
    let long = "k".repeat(100);
    let times = "1500-03-01 00:00:00|1969-12-31 23:59:59.999999|2026-01-01 00:00:00.123456|2026-01-01 00:00:00.123457|9999-12-31 23:59:59.999999";
    let floats = "NaN|-NaN|0.0|-0.0|0.1|-1.5|inf|-inf|1e-40|3e38";
    let wide = "-99999999999999999999999999999999999999|9007199254740992|9007199254740993|0|99999999999999999999999999999999999999";
    [
        (DataType::Boolean, "true|false".to_owned()),
        (DataType::Int8, "-128|-1|0|1|127".into()),
        (DataType::Int16, "-32768|0|1|2|32767".into()),
        (DataType::Int32, "1|2|3|4|5|6".into()),
        (
            DataType::Int64,
            "-9223372036854775808|0|9007199254740993|9223372036854775806|9223372036854775807".into(),
        ),
        (DataType::Float32, floats.into()),
        (DataType::Float64, floats.into()),
        (DataType::Decimal128(10, 2), "-99999999.99|-0.01|0.00|0.10|99999999.99".into()),
        (DataType::Decimal128(38, 0), wide.into()),
        (DataType::Date32, "0001-01-01|1969-12-31|2026-02-28|9999-12-31".into()),
        (DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())), times.into()),
        (DataType::Timestamp(TimeUnit::Microsecond, None), times.into()),
        (DataType::Utf8, format!("|a|A|a |é|a/b%|{long}|{long}🌲|{long}\u{10ffff}")),
        (DataType::Binary, format!("|\0|a|é|{long}")),
    ]
    .map(|(data_type, values)| (data_type, values.split('|').map(str::to_owned).collect()))
    .into()
}

fn identity(value: &Option<String>, is_partition: bool) -> Option<&str> {
    match value.as_deref()? {
        "-NaN" => Some("NaN"),
        "-0.0" => Some("0.0"),
        "" if is_partition => None,
        other => Some(other),
    }
}

/// `values` as `data_type`, in any of the layouts that Arrow has for it.
fn array(values: Vec<Option<String>>, data_type: &DataType, random: Option<&mut StdRng>) -> ArrayRef {
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    let plain = cast_with_options(&StringArray::from(values), data_type, &strict).unwrap();
    let layouts = match data_type {
        DataType::Utf8 => vec![
            DataType::LargeUtf8,
            DataType::Utf8View,
            DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into()),
        ],
        DataType::Binary => vec![DataType::LargeBinary, DataType::BinaryView],
        DataType::Timestamp(unit, Some(_)) => vec![DataType::Timestamp(*unit, Some("+05:30".into()))],
        _ => Vec::new(),
    };
    random
        .and_then(|random| layouts.choose(random))
        .map_or(Arc::clone(&plain), |layout| cast(&plain, layout).unwrap())
}

/// Batches go in by INSERT NEW, or by delta-rs with its lossy statistics and tiny pages. The model
/// skips nothing, so this also shows that skipping never changes a result.
#[tokio::test]
async fn random_batches_of_every_key_type_behave_as_a_set() {
    let types = key_types();
    for seed in 0..3 * types.len() {
        let (world, mut random) = (World::default(), StdRng::seed_from_u64(seed as u64));
        let context = world.writer().context;
        let keys = [&types[seed % types.len()], types.choose(&mut random).unwrap()];
        let keys = &keys[..(seed / types.len() + 1).min(2)];
        let partitioned = seed >= 2 * types.len() && keys[0].0 != DataType::Binary;
        let names = &["a", "b"][..keys.len()];
        let (mut stored, mut serials, mut next_serial) = (HashSet::new(), Vec::new(), 0);
        for round in 0..8 {
            let mut draw = |values: &Vec<String>| {
                random.random_bool(0.9).then(|| values.choose(&mut random).unwrap().clone())
            };
            let rows = (0..1 + round % 5)
                .map(|_| keys.iter().map(|(_, values)| draw(values)).collect_vec())
                .collect_vec();
            let by_rival = round % 3 == 1 && !partitioned;
            let mut columns = Vec::new();
            for (index, (data_type, _)) in keys.iter().enumerate() {
                let values = rows.iter().map(|row| row[index].clone()).collect();
                columns
                    .push((names[index], array(values, data_type, Some(&mut random).filter(|_| !by_rival))));
            }
            let batch_serials = next_serial..next_serial + rows.len() as i64;
            next_serial = batch_serials.end;
            columns.push(("serial", Arc::new(Int64Array::from_iter_values(batch_serials.clone()))));
            let batch = RecordBatch::try_from_iter(columns).unwrap();

            let key = |row: &Vec<Option<String>>| {
                row.iter()
                    .enumerate()
                    .map(|(i, value)| identity(value, partitioned && i == 0).map(str::to_owned))
                    .collect_vec()
            };
            let new = rows
                .iter()
                .map(key)
                .zip(batch_serials)
                .filter(|(key, _)| by_rival || !stored.contains(key))
                .collect_vec();
            if by_rival {
                let pages =
                    WriterProperties::builder().set_write_batch_size(1).set_data_page_row_count_limit(1);
                let layout = pages
                    .set_max_row_group_row_count(Some(3))
                    .set_bloom_filter_enabled(seed % 2 == 0)
                    .build();
                world.delta_rs().await.write([batch]).with_writer_properties(layout).await.unwrap();
            } else {
                let insert = context.read_batch(batch).unwrap().insert_new(TABLE).keys(names.to_vec());
                let outcome = if partitioned { insert.partitioned_by(["a"]) } else { insert }.await.unwrap();
                let expected = [
                    new.len(),
                    rows.len() - new.len(),
                    new.len() - new.iter().map(|(key, _)| key).unique().count(),
                ];
                let counted =
                    [outcome.inserted, outcome.skipped, outcome.duplicates].map(|count| count as usize);
                assert_eq!(counted, expected, "seed {seed}, round {round}: {rows:?}");
            }
            serials.extend(new.iter().map(|(_, serial)| *serial));
            stored.extend(new.into_iter().map(|(key, _)| key));
        }
        let read = world.query(&format!("SELECT serial FROM '{TABLE}' ORDER BY serial")).await;
        let read =
            read.iter().flat_map(|batch| batch.column(0).as_primitive::<Int64Type>().values().to_vec());
        assert_eq!(read.collect_vec(), serials, "seed {seed}");
    }
}

#[tokio::test]
async fn under_every_policy_rerunning_a_batch_that_succeeded_adds_nothing_anywhere() {
    let seeded = World::default();
    seeded
        .run(&format!(
            "INSERT NEW INTO '{TABLE}' (id, name, loaded) KEYS (id) VALUES (1, 'a', 0), (2, 'a', 0)"
        ))
        .await;
    let (context, mut random, mut successes) = (seeded.writer().context, StdRng::seed_from_u64(5), 0);
    let policies = iproduct!(
        [D::Preserve, D::Reject, D::Distinct, D::First, D::Last, D::Any],
        [Conflicts::Skip, Conflicts::Reject, Conflicts::Quarantine],
        [NullKeys::Match, NullKeys::Reject],
        [InvalidRows::Reject, InvalidRows::Quarantine],
        [SchemaEvolution::CreateOnly, SchemaEvolution::Reject, SchemaEvolution::Additive],
        [Concurrency::Retry, Concurrency::Reject],
        [EmptySource::Allow, EmptySource::Reject]
    );
    for policy @ (duplicates, conflicts, null_keys, invalid_rows, evolution, concurrency, empty_source) in
        policies
    {
        let world = World { store: seeded.store.fork().into() };
        register(&context, world.store.clone());
        let len = random.random_range(0..5);
        let mut column = |values: &[Option<&str>]| -> ArrayRef {
            Arc::new((0..len).map(|_| *values.choose(&mut random).unwrap()).collect::<StringArray>())
        };
        let ids = column(&[
            Some("1"),
            Some("2"),
            Some("3"),
            Some("3"),
            Some("03"),
            Some("4"),
            Some("4"),
            Some("x"),
            None,
        ]);
        let mut columns = vec![("id", ids), ("name", column(&[Some("a"), Some("a"), Some("b"), None]))];
        columns
            .extend((evolution == SchemaEvolution::Additive).then(|| ("extra", column(&[Some("e"), None]))));
        let run = |load_time: i64| {
            let loaded = ("loaded", Arc::new(Int64Array::from_value(load_time, len)) as ArrayRef);
            let batch = RecordBatch::try_from_iter(columns.iter().cloned().chain([loaded])).unwrap();
            let insert =
                context.read_batch(batch).unwrap().insert_new(TABLE).keys(["id"]).ignore_columns(["loaded"]);
            (insert.sequence_by(matches!(duplicates, D::First | D::Last).then(|| col("name"))))
                .duplicates(duplicates)
                .conflicts(conflicts)
                .null_keys(null_keys)
                .invalid_rows(invalid_rows)
                .quarantine_table("memory://lake/bad")
                .schema_evolution(evolution)
                .concurrency(concurrency)
                .empty_source(empty_source)
        };
        let before = world.paths().await;
        match run(1).await {
            Err(Error::Rejected(_)) => assert_eq!(world.paths().await, before, "{policy:?}"),
            first => {
                let (first, after) = (first.unwrap(), world.paths().await);
                let rerun = run(2).await.unwrap_or_else(|error| panic!("{policy:?} {columns:?}: {error}"));
                assert_eq!(first.inserted + first.skipped + first.quarantined, len as u64);
                assert_eq!(
                    (rerun.inserted, rerun.quarantined),
                    (0, first.quarantined),
                    "{policy:?} {columns:?}"
                );
                assert_eq!(world.paths().await, after, "{policy:?} {columns:?}");
                successes += 1;
            }
        }
    }
    assert!(successes > 400, "only {successes} batches succeeded");
}
