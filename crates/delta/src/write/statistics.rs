//! The statistics of an `add` action, taken from the footer of the file just written.

use std::collections::BTreeMap;
use std::fmt;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::{SortOptions, sort_limit};
use arrow::datatypes::{DataType, Field, FieldRef, TimestampMicrosecondType};
use arrow::util::display::array_value_to_string;
use chrono::{DateTime, Datelike};
use datafusion::parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use datafusion::parquet::file::metadata::ParquetMetaData;
use insert_new_common::names;
use itertools::Itertools;
use serde_json::Value;

use crate::log::Snapshot;
use crate::metadata::{TableMetadata, is_variant};

/// A primitive column that gets statistics.
#[derive(Debug)]
pub(crate) struct Tracked {
    /// Physical names, from the top-level column down.
    path: Vec<String>,
    field: FieldRef,
}

/// The columns that the table asks statistics for, its clustering columns, and `also`.
pub(crate) fn tracked_columns(
    metadata: &TableMetadata,
    base: Option<&Snapshot>,
    also: &[usize],
) -> Vec<Tracked> {
    let mut leaves = Vec::new();
    for (index, (declared, physical)) in metadata.columns.iter().zip(&metadata.physical).enumerate() {
        if !metadata.partition_columns.contains(&index) {
            collect_leaves(declared, physical, (&[], &[]), &mut leaves);
        }
    }
    let mut required = base.map(Snapshot::clustering).unwrap_or_default();
    required.extend(also.iter().map(|&column| vec![metadata.physical[column].name().clone()]));
    let properties = &metadata.properties;
    let asked_for = |position: usize, logical: &[String]| match &properties.stats_columns {
        Some(named) => named.iter().any(|name| name.iter().zip(logical).all(|(a, b)| names::same(a, b))),
        None => position < properties.indexed_columns,
    };
    let leaves = leaves.into_iter().enumerate();
    let tracked =
        leaves.filter(|(at, (logical, leaf))| asked_for(*at, logical) || required.contains(&leaf.path));
    tracked.map(|(_, (_, leaf))| leaf).collect()
}

fn collect_leaves(
    declared: &Field,
    physical: &FieldRef,
    (logical_parent, physical_parent): (&[String], &[String]),
    leaves: &mut Vec<(Vec<String>, Tracked)>,
) {
    let logical = [logical_parent, std::slice::from_ref(declared.name())].concat();
    let path = [physical_parent, std::slice::from_ref(physical.name())].concat();
    match (declared.data_type(), physical.data_type()) {
        (whole @ DataType::Struct(declared), DataType::Struct(physical)) if !is_variant(whole) => {
            declared.iter().zip(physical).for_each(|(d, p)| collect_leaves(d, p, (&logical, &path), leaves));
        }
        _ => leaves.push((logical, Tracked { path, field: physical.clone() })),
    }
}

pub(crate) fn stats_json(tracked: &[Tracked], footer: &ParquetMetaData) -> String {
    let schema = footer.file_metadata().schema_descr();
    let groups = footer.row_groups();
    let [mut mins, mut maxes, mut nulls] = [(); 3].map(|()| Tree::default());
    for Tracked { path, field } in tracked {
        let leaf = schema.columns().iter().position(|leaf| leaf.path().parts() == path);
        // A row group that holds a NaN has no statistics, and then neither has the file.
        let leaf = leaf.filter(|&leaf| groups.iter().all(|group| group.column(leaf).statistics().is_some()));
        let Some(Ok(stats)) = leaf.map(|leaf| StatisticsConverter::from_column_index(leaf, field, schema))
        else {
            continue;
        };
        nulls.set(
            path,
            stats.row_group_null_counts(groups).ok().map(|n| n.iter().flatten().sum::<u64>().to_string()),
        );
        if let Some(min) = stats.row_group_mins(groups).ok().and_then(|mins| bound(&mins, false))
            && let Some(max) = stats.row_group_maxes(groups).ok().and_then(|maxes| bound(&maxes, true))
        {
            mins.set(path, Some(min));
            maxes.set(path, Some(max));
        }
    }
    let rows = footer.file_metadata().num_rows();
    format!(r#"{{"numRecords":{rows},"minValues":{mins},"maxValues":{maxes},"nullCount":{nulls}}}"#)
}

/// The minimum or maximum of `ends` as JSON. `None` if the log cannot express it.
fn bound(ends: &ArrayRef, greatest: bool) -> Option<String> {
    let end =
        sort_limit(ends, Some(SortOptions { descending: greatest, nulls_first: false }), Some(1)).ok()?;
    let text = array_value_to_string(&end, 0).ok().filter(|_| end.is_valid(0))?;
    match end.data_type() {
        DataType::Timestamp(_, zone) => {
            // Readers expect milliseconds, so the maximum rounds up.
            let micros = end.as_primitive::<TimestampMicrosecondType>().value(0);
            let millis = micros.checked_add(if greatest { 999 } else { 0 })?.div_euclid(1000);
            let time =
                DateTime::from_timestamp_millis(millis).filter(|time| (1..=9999).contains(&time.year()))?;
            Some(format!(
                "\"{}{}\"",
                time.format("%Y-%m-%dT%H:%M:%S%.3f"),
                if zone.is_some() { "Z" } else { "" }
            ))
        }
        DataType::Date32 => (text.len() == "2026-01-01".len()).then(|| format!("\"{text}\"")),
        DataType::Utf8 | DataType::Utf8View => Some(Value::from(text).to_string()),
        DataType::Float32 | DataType::Float64 => text.parse::<f64>().ok()?.is_finite().then_some(text),
        numeric if numeric.is_numeric() => Some(text),
        _ => None,
    }
}

/// Nested JSON objects whose leaves are ready-made text, so that decimals keep every digit.
#[derive(Default)]
struct Tree {
    value: Option<String>,
    children: BTreeMap<String, Tree>,
}

impl Tree {
    fn set(&mut self, path: &[String], value: Option<String>) {
        if value.is_some() {
            path.iter().fold(self, |tree, name| tree.children.entry(name.clone()).or_default()).value = value;
        }
    }
}

impl fmt::Display for Tree {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let members =
            self.children.iter().map(|(name, child)| format!("{}:{child}", Value::from(name.as_str())));
        match &self.value {
            Some(value) => f.write_str(value),
            None => write!(f, "{{{}}}", members.format(",")),
        }
    }
}
