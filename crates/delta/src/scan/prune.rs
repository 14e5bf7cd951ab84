//! Within a data file, finds the row groups and pages that a filter cannot rule out.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, UInt64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field};
use datafusion::parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use datafusion::parquet::basic::{ColumnOrder, SortOrder, Type as PhysicalType};
use datafusion::parquet::bloom_filter::Sbbf;
use datafusion::parquet::file::metadata::ParquetMetaData;
use insert_new_common::keys::{KeyColumn, KeyValue};
use itertools::Itertools;

use super::calendar::is_ancient;
use super::filter::ScanFilter;
use crate::log::ValueRange;

/// Where a filtered column lies in one file.
#[derive(Debug)]
pub(crate) struct Leaf<'a> {
    pub index: usize,
    /// The column as this file has it, which may be narrower than the table's.
    pub field: &'a Field,
    pub table_type: &'a DataType,
    /// Whether its values, and so its statistics, are in Spark's legacy calendar.
    pub is_legacy: bool,
}

/// The statistics of one column for consecutive row ranges: a row group, or its pages.
struct Containers {
    first_rows: Vec<usize>,
    mins: KeyColumn,
    maxes: KeyColumn,
    nulls: UInt64Array,
    is_float: bool,
}

pub(crate) struct Pruner<'a> {
    pub metadata: &'a ParquetMetaData,
    /// One for each of the filter's columns; `None` for a partition column, or one that the file lacks.
    pub leaves: &'a [Option<Leaf<'a>>],
    pub filter: &'a dyn ScanFilter,
}

impl Pruner<'_> {
    /// The rows of a row group that must be read. `logged` is what the log says of the whole file.
    pub fn rows_to_read(&self, group: usize, logged: &[ValueRange<'_>]) -> Vec<Range<usize>> {
        let rows = self.metadata.row_group(group).num_rows() as usize;
        let whole = self.leaves.iter().map(|leaf| self.row_group(leaf.as_ref()?, group)).collect_vec();
        let whole = whole.iter().zip(logged).map(|(own, log)| own.as_ref().map_or(*log, |own| own.range(0)));
        let whole = whole.collect_vec();
        if rows == 0 || self.filter.may_match(std::slice::from_ref(&whole)) == [false] {
            return Vec::new();
        }
        // Columns break into pages at different rows, so test each row range between two breaks.
        let pages = self.leaves.iter().map(|leaf| self.pages(leaf.as_ref()?, group)).collect_vec();
        let breaks = pages.iter().flatten().flat_map(|pages| pages.first_rows.iter().copied());
        let breaks = breaks.chain([0, rows]).filter(|&row| row <= rows).sorted().dedup();
        let row_ranges = breaks.tuple_windows().map(|(start, end)| start..end).collect_vec();
        let ranges = |row_range: &Range<usize>| {
            let columns = pages.iter().zip(&whole);
            columns
                .map(|(pages, whole)| pages.as_ref().map_or(*whole, |pages| pages.range(row_range.start)))
                .collect()
        };
        let may_match = self.filter.may_match(&row_ranges.iter().map(ranges).collect_vec());
        let needed = row_ranges
            .into_iter()
            .zip(may_match)
            .filter_map(|(row_range, may_match)| may_match.then_some(row_range));
        needed.coalesce(|a, b| if a.end == b.start { Ok(a.start..b.end) } else { Err((a, b)) }).collect()
    }

    fn row_group(&self, leaf: &Leaf<'_>, group: usize) -> Option<Containers> {
        let converter = self.converter(leaf, group)?;
        let group = [self.metadata.row_group(group)];
        let mins = converter.row_group_mins(group).ok()?;
        let maxes = converter.row_group_maxes(group).ok()?;
        Containers::new(leaf, vec![0], mins, maxes, converter.row_group_null_counts(group).ok()?)
    }

    fn pages(&self, leaf: &Leaf<'_>, group: usize) -> Option<Containers> {
        let converter = self.converter(leaf, group)?;
        let index = self.metadata.column_index()?;
        let offsets = self.metadata.offset_index()?;
        index.get(group)?.get(leaf.index)?;
        let pages = offsets.get(group)?.get(leaf.index)?.page_locations();
        Containers::new(
            leaf,
            pages.iter().map(|page| page.first_row_index as usize).collect(),
            converter.data_page_mins(index, offsets, [&group]).ok()?,
            converter.data_page_maxes(index, offsets, [&group]).ok()?,
            converter.data_page_null_counts(index, offsets, [&group]).ok()?,
        )
    }

    /// `None` unless the column's statistics are ordered as its values are.
    fn converter<'a>(&'a self, leaf: &Leaf<'a>, group: usize) -> Option<StatisticsConverter<'a>> {
        let file = self.metadata.file_metadata();
        let chunk = self.metadata.row_group(group).column(leaf.index);
        let ordered = match chunk.column_type() {
            PhysicalType::INT96 => false,
            // Old writers compared bytes and unsigned integers as signed.
            physical
                if matches!(physical, PhysicalType::BYTE_ARRAY | PhysicalType::FIXED_LEN_BYTE_ARRAY)
                    || leaf.field.data_type().is_unsigned_integer() =>
            {
                matches!(
                    file.column_order(leaf.index),
                    ColumnOrder::TYPE_DEFINED_ORDER(SortOrder::SIGNED | SortOrder::UNSIGNED)
                ) && !chunk.statistics()?.is_min_max_deprecated()
            }
            _ => true,
        };
        let converter =
            StatisticsConverter::from_column_index(leaf.index, leaf.field, file.schema_descr()).ok()?;
        ordered.then(|| converter.with_missing_null_counts_as_zero(false))
    }
}

impl Containers {
    fn new(
        leaf: &Leaf<'_>,
        first_rows: Vec<usize>,
        mins: ArrayRef,
        maxes: ArrayRef,
        nulls: UInt64Array,
    ) -> Option<Self> {
        let canonical = |ends: ArrayRef| KeyColumn::new(&cast(&ends, leaf.table_type).ok()?).ok();
        let (mins, maxes) = (canonical(mins)?, canonical(maxes)?);
        let is_sound =
            !leaf.is_legacy || (0..mins.len()).all(|at| !is_ancient(mins.value(at), leaf.table_type));
        let complete =
            first_rows.first() == Some(&0) && [mins.len(), maxes.len(), nulls.len()] == [first_rows.len(); 3];
        let is_float = leaf.table_type.is_floating();
        (complete && is_sound).then_some(Self { first_rows, mins, maxes, nulls, is_float })
    }

    /// The value range of the row group or page that holds `row`.
    fn range(&self, row: usize) -> ValueRange<'_> {
        let index = self.first_rows.partition_point(|&first| first <= row).saturating_sub(1);
        let min = self.mins.value(index);
        let max = self.maxes.value(index);
        // A NaN bound means that the writer compared with NaN, so neither bound can be trusted.
        let has_nan_bound = self.is_float && (min == KeyValue::NAN || max == KeyValue::NAN);
        let (min, max) = if has_nan_bound { (KeyValue::Null, KeyValue::Null) } else { (min, max) };
        let may_hold_null = self.nulls.is_null(index) || self.nulls.value(index) > 0;
        ValueRange { min, max, may_hold_null, may_hold_value: true, may_hold_nan: self.is_float }
    }
}

impl Leaf<'_> {
    /// Whether a key's canonical form has the same bytes that the file's Bloom filter hashed.
    pub fn suits_bloom_filter(&self) -> bool {
        use DataType::*;
        self.field.data_type() == self.table_type
            && !self.is_legacy
            && matches!(self.table_type, Int8 | Int16 | Int32 | Int64 | Date32 | Utf8View | BinaryView)
    }

    pub fn passes(&self, bloom: &Sbbf, value: KeyValue<'_>) -> bool {
        match value {
            KeyValue::Null => true,
            KeyValue::Word(word) if *self.table_type == DataType::Int64 => bloom.check(&word),
            KeyValue::Word(word) => bloom.check(&(word as i32)),
            KeyValue::Bytes(bytes) => bloom.check(bytes),
        }
    }
}
