//! What a scan prunes by.

use std::fmt;

use insert_new_common::keys::Keys;

use crate::log::ValueRange;

/// Rules out files, row groups and pages by the ranges of their values. It filters no rows.
pub trait ScanFilter: fmt::Debug + Send + Sync {
    /// The columns that it tests, as positions among the scan's.
    fn columns(&self) -> &[usize];

    /// False for each container in which no row can match. A container has one range for each tested column.
    fn may_match(&self, containers: &[Vec<ValueRange<'_>>]) -> Vec<bool>;

    /// For Parquet's Bloom filters: sets of values, each of which a matching row must be in. Each set
    /// comes with the position of its first column within [`columns`](Self::columns).
    fn required_values(&self) -> Vec<(usize, &Keys)>;
}
