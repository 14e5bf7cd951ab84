//! Divides DataFusion's scan of files among tasks.
//!
//! datafusion-distributed would cut quoted text at any byte, and lose the rows' order. Here each partition's
//! files are cut into consecutive ranges, one for each task.

use std::sync::Arc;

use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{CsvSource, FileGroup, FileScanConfig, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::physical_plan::ExecutionPlan;
use insert_new_common::divide::{assign_whole, split_ranges};
use itertools::Itertools;

/// False if it has parts that serialising would drop, or promises a partitioning that cutting would break.
pub fn is_plain(scan: &FileScanConfig) -> bool {
    let mut files = scan.file_groups.iter().flat_map(|group| group.iter());
    let is_whole = match (
        scan.file_source.downcast_ref::<ParquetSource>(),
        scan.file_source.downcast_ref::<CsvSource>(),
    ) {
        (Some(parquet), _) => parquet.table_parquet_options().crypto == Default::default(),
        (_, Some(csv)) => csv.terminator().is_none() && !scan.file_compression_type.is_compressed(),
        // A scan of JSON does not tell whether its files hold lines or an array.
        _ => false,
    };
    is_whole
        && scan.expr_adapter_factory.is_none()
        && scan.output_partitioning.is_none()
        && files.all(|file| file.extensions.is_empty())
}

/// A node's EXPLAIN text, without the hints on which row groups to read first. Serialising drops them, which
/// is harmless, since a sort stays above such a scan.
pub fn without_hints(listing: &str) -> String {
    let listing = listing.replace(", reverse_row_groups=true", "");
    let Some((before, hint)) = listing.split_once(", sort_order_for_reorder=[") else { return listing };
    format!("{before}{}", hint.split_once(']').map_or(hint, |(_, after)| after))
}

pub fn by_task(scan: &FileScanConfig, tasks: usize) -> Vec<Arc<dyn ExecutionPlan>> {
    let mut groups = vec![Vec::new(); tasks];
    for group in &scan.file_groups {
        let ranges = ranges(group.files(), tasks, scan.file_source.is::<ParquetSource>());
        groups.iter_mut().zip(ranges).for_each(|(groups, files)| groups.push(FileGroup::new(files)));
    }
    let task = |file_groups| {
        let mut part = scan.clone();
        part.file_groups = file_groups;
        DataSourceExec::from_data_source(part) as Arc<dyn ExecutionPlan>
    };
    groups.into_iter().map(task).collect()
}

/// Only Parquet files are cut into byte ranges: a reader takes the row groups that start in its range.
fn ranges(files: &[PartitionedFile], tasks: usize, is_parquet: bool) -> Vec<Vec<PartitionedFile>> {
    let sizes = files.iter().map(PartitionedFile::effective_size).collect_vec();
    if !is_parquet {
        return assign_whole(&sizes, tasks)
            .into_iter()
            .map(|part| part.into_iter().map(|at| files[at].clone()).collect())
            .collect();
    }
    let narrowed = |(at, bytes): (usize, std::ops::Range<u64>)| {
        let (first, _) = files[at].range();
        files[at].clone().with_range((first + bytes.start).cast_signed(), (first + bytes.end).cast_signed())
    };
    split_ranges(&sizes, tasks).into_iter().map(|part| part.into_iter().map(narrowed).collect()).collect()
}
