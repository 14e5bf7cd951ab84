//! Decides whether a file, row group or page could hold one of the batch's keys.
//!
//! The test is on the keys themselves, not on their overall range. With keys 5, 995 and 1000, a
//! file that spans 100 to 199 is skipped although it lies between the least and the greatest.

use std::sync::OnceLock;

use insert_new_common::keys::{KeyColumn, KeyValue, Keys};
use insert_new_delta::log::ValueRange;
use insert_new_delta::scan::ScanFilter;
use itertools::Itertools;

/// How many keys are tried first. They settle most ranges, so a large batch is seldom sorted whole.
const SAMPLE: usize = 1024;
/// Beyond this many candidates, reading the data is cheaper than ruling them out one by one.
const MAX_CANDIDATES: usize = 16_384;

#[derive(Debug)]
pub struct KeyFilter {
    keys: Keys,
    /// The keys are the first columns of the scan.
    positions: Vec<usize>,
    columns: Vec<Orders>,
}

/// Rows of one column in ascending order, NULLs first. Each is worked out when first needed.
#[derive(Debug, Default)]
struct Orders {
    sample: OnceLock<Vec<u32>>,
    /// A NULL if there is one, the least value and the greatest.
    ends: OnceLock<Vec<u32>>,
    all: OnceLock<Vec<u32>>,
}

impl KeyFilter {
    /// The most memory that one row of one column takes here.
    pub const BYTES_PER_VALUE: usize = 6;

    pub fn new(keys: Keys) -> Self {
        let positions = (0..keys.columns.len()).collect();
        Self { columns: keys.columns.iter().map(|_| Orders::default()).collect(), positions, keys }
    }

    pub fn keys(&self) -> &Keys {
        &self.keys
    }

    /// False only if no key lies within all of `ranges`, which has one range for each column.
    fn any_key_within(&self, ranges: &[ValueRange<'_>]) -> bool {
        let step = self.keys.len().div_ceil(SAMPLE).max(1);
        let sample = |column, orders| Orders::sample(orders, column, step);
        if self.search(ranges, |column, orders, _| Some(sample(column, orders))) {
            return true;
        }
        let may_fit = |((column, orders), range): ((_, _), &ValueRange<'_>)| {
            count(&candidates(column, sample(column, orders), range)) > 0 || orders.overlaps(column, range)
        };
        step > 1
            && self.keys.columns.iter().zip(&self.columns).zip(ranges).all(may_fit)
            && self.search(ranges, |column, orders, range| {
                // A column is not worth sorting if the sample shows that it leaves too many candidates.
                let narrows =
                    count(&candidates(column, sample(column, orders), range)) * step <= 2 * MAX_CANDIDATES;
                narrows.then(|| &orders.all.get_or_init(|| sort(column, 1))[..])
            })
    }

    /// Looks among the rows of `order`, starting from the column that narrows them down most.
    /// A column for which `order` gives `None` is not used to narrow them.
    fn search<'a>(
        &'a self,
        ranges: &[ValueRange<'_>],
        order: impl Fn(&'a KeyColumn, &'a Orders, &ValueRange<'_>) -> Option<&'a [u32]>,
    ) -> bool {
        let fits = |&row: &u32| {
            self.keys
                .columns
                .iter()
                .zip(ranges)
                .all(|(column, range)| range.contains(column.value(row as usize)))
        };
        let mut fewest: Option<[&[u32]; 3]> = None;
        // Integers sort faster than text, and may rule the range out before any text is sorted.
        let columns = self.keys.columns.iter().zip(&self.columns).zip(ranges);
        for ((column, orders), range) in
            columns.sorted_by_key(|((column, _), _)| matches!(column, KeyColumn::Bytes(_)))
        {
            let Some(sorted) = order(column, orders, range) else { continue };
            let candidates = candidates(column, sorted, range);
            if count(&candidates) == 0 {
                return false;
            }
            fewest = fewest.into_iter().chain([candidates]).min_by_key(count);
        }
        fewest.is_none_or(|rows| count(&rows) > MAX_CANDIDATES || rows.into_iter().flatten().any(fits))
    }
}

impl Orders {
    fn sample(&self, column: &KeyColumn, step: usize) -> &[u32] {
        self.sample.get_or_init(|| sort(column, step))
    }

    /// Whether `range` meets the span of the column's values, or holds its NULL.
    fn overlaps(&self, column: &KeyColumn, range: &ValueRange<'_>) -> bool {
        let ends = self.ends.get_or_init(|| ends(column)).iter().map(|&row| column.value(row as usize));
        let mut values = ends.clone().filter(|value| *value != KeyValue::Null);
        let spans = values
            .next()
            .zip(values.next())
            .is_some_and(|(least, greatest)| range.reaches(least) && range.min <= greatest);
        spans || ends.into_iter().any(|end| range.contains(end))
    }
}

impl ScanFilter for KeyFilter {
    fn columns(&self) -> &[usize] {
        &self.positions
    }

    fn may_match(&self, containers: &[Vec<ValueRange<'_>>]) -> Vec<bool> {
        containers.iter().map(|ranges| self.any_key_within(ranges)).collect()
    }

    fn required_values(&self) -> Vec<(usize, &Keys)> {
        vec![(0, &self.keys)]
    }
}

/// The `sorted` rows that fit `range`: NULLs, values within its bounds, and NaNs.
fn candidates<'a>(column: &KeyColumn, sorted: &'a [u32], range: &ValueRange<'_>) -> [&'a [u32]; 3] {
    let value = |row: &u32| column.value(*row as usize);
    let (nulls, values) = sorted.split_at(sorted.partition_point(|row| value(row) == KeyValue::Null));
    let from_min = &values[values.partition_point(|row| value(row) < range.min)..];
    let within = &from_min[..from_min.partition_point(|row| range.reaches(value(row)))];
    let nans = &values[values.partition_point(|row| value(row) < KeyValue::NAN)..];
    [(range.may_hold_null, nulls), (range.may_hold_value, within), (range.may_hold_nan, nans)]
        .map(|(possible, rows)| if possible { rows } else { &[] })
}

fn count(candidates: &[&[u32]; 3]) -> usize {
    candidates.iter().map(|part| part.len()).sum()
}

/// Every `step`-th row, sorted by value. The stable sort is the faster one on long ascending runs.
fn sort(column: &KeyColumn, step: usize) -> Vec<u32> {
    let mut rows: Vec<u32> = (0..column.len() as u32).step_by(step).collect();
    match column.plain_words() {
        Some(words) => rows.sort_by_key(|&row| words[row as usize]),
        None => rows.sort_by_key(|&row| column.value(row as usize)),
    }
    rows
}

fn ends(column: &KeyColumn) -> Vec<u32> {
    let rows = 0..column.len() as u32;
    let value = |row: &u32| column.value(*row as usize);
    let (null, extremes) = match column.plain_words() {
        Some(words) => (None, rows.minmax_by_key(|&row| words[row as usize])),
        None => (
            rows.clone().find(|row| value(row) == KeyValue::Null),
            rows.filter(|row| value(row) != KeyValue::Null).minmax_by_key(value),
        ),
    };
    null.into_iter().chain(extremes.into_option().into_iter().flat_map(<[u32; 2]>::from)).collect()
}

#[cfg(test)]
mod tests {
    use arrow::array::Int64Array;
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn matches_exactly_when_some_key_lies_in_every_range() {
        let mut random = StdRng::seed_from_u64(1);
        let mut outcomes = [0, 0];
        for case in 0..300 {
            // Half of the cases have more rows than the sample.
            let (len, width) = if case % 2 == 0 { (200, 10) } else { (3 * SAMPLE, 2) };
            let mut value = || random.random_bool(0.98).then(|| random.random_range(0..200_i64));
            let rows: Vec<[Option<i64>; 2]> = (0..len).map(|_| [value(), value()]).collect();
            let column = |i: usize| KeyColumn::Words(rows.iter().map(|row| row[i]).collect::<Int64Array>());
            let filter = KeyFilter::new(Keys { columns: vec![column(0), column(1)] });
            let bounds = [(); 2].map(|()| (random.random_range(0..200), random.random_bool(0.3)));
            let ranges = bounds.map(|(min, may_hold_null)| ValueRange {
                min: KeyValue::Word(min),
                max: KeyValue::Word(min + width),
                may_hold_null,
                ..ValueRange::UNKNOWN
            });
            let expected = rows.iter().any(|row| {
                row.iter()
                    .zip(bounds)
                    .all(|(v, (min, null))| v.map_or(null, |v| (min..=min + width).contains(&v)))
            });
            assert_eq!(filter.any_key_within(&ranges), expected);
            outcomes[usize::from(expected)] += 1;
        }
        assert!(outcomes.iter().all(|&count| count > 50), "{outcomes:?}");
    }

    #[test]
    fn a_column_that_leaves_too_many_candidates_is_not_sorted_and_hides_no_key() {
        let rows = 4 * MAX_CANDIDATES as i64;
        let column = |value: fn(i64) -> i64| KeyColumn::Words((0..rows).map(value).collect());
        let filter = KeyFilter::new(Keys { columns: vec![column(|row| row % 7), column(|row| row * 2)] });
        let range = |min, max| ValueRange {
            min: KeyValue::Word(min),
            max: KeyValue::Word(max),
            ..ValueRange::UNKNOWN
        };
        assert!(filter.any_key_within(&[range(0, 5), range(2, 2)]));
        assert!(!filter.any_key_within(&[range(0, 5), range(3, 3)]));
        assert!(!filter.any_key_within(&[range(0, 5), range(12, 12)]));
        assert!(filter.columns[0].all.get().is_none());
    }
}
