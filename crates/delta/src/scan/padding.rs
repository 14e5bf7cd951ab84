//! Compares `CHAR(n)` values without the blanks that they end in, which some writers store and others do not.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringViewArray};
use insert_new_common::keys::{KeyValue, Keys};
use itertools::Itertools;

use super::filter::ScanFilter;
use crate::log::ValueRange;

pub fn unpadded(text: &ArrayRef) -> ArrayRef {
    let Some(text) = text.as_string_view_opt() else { return Arc::clone(text) };
    Arc::new(text.iter().map(|value| Some(value?.trim_end_matches(' '))).collect::<StringViewArray>())
}

/// A filter on unpadded values, applied to the statistics of stored ones.
#[derive(Debug)]
pub(super) struct UnpaddedFilter<'a> {
    pub inner: &'a dyn ScanFilter,
    /// Positions among the scan's columns.
    pub padded: &'a [usize],
}

impl ScanFilter for UnpaddedFilter<'_> {
    fn columns(&self) -> &[usize] {
        self.inner.columns()
    }

    fn may_match(&self, containers: &[Vec<ValueRange<'_>>]) -> Vec<bool> {
        if self.padded.is_empty() {
            return self.inner.may_match(containers);
        }
        let mut containers = containers.to_vec();
        for (range, column) in containers.iter_mut().flat_map(|ranges| ranges.iter_mut().zip(self.columns()))
        {
            // 'a' is stored as 'a ', which sorts after 'a\t'. So the minimum holds only up to its first blank or lower.
            if let (true, KeyValue::Bytes(min)) = (self.padded.contains(column), range.min) {
                range.min = KeyValue::Bytes(min.split(|&byte| byte <= b' ').next().unwrap_or_default());
            }
        }
        self.inner.may_match(&containers)
    }

    fn required_values(&self) -> Vec<(usize, &Keys)> {
        self.inner.required_values().into_iter().filter(|_| self.padded.is_empty()).collect_vec()
    }
}
