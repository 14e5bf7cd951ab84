//! Decides whether a file, row group or page could hold one of the batch's keys.
//!
//! The test is on the keys themselves, not on their overall range. With keys 5, 995 and 1000, a
//! file that spans 100 to 199 is skipped although it lies between the least and the greatest.

use std::sync::OnceLock;

use super::{KeyColumn, Keys, Value};

/// Keys tried before sorting. Random keys fall in nearly every range, so they never pay for a sort.
const SAMPLE: usize = 32;
/// Beyond this many candidates, reading the data is cheaper than ruling them out one by one.
const MOST_CANDIDATES: usize = 16_384;

/// What is known of one column's stored values. Bounds are inclusive.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Range<'a> {
    /// `Value::Null` if unknown.
    pub min: Value<'a>,
    /// `Value::Null` if unknown.
    pub max: Value<'a>,
    pub may_hold_null: bool,
    pub may_hold_value: bool,
    /// Statistics leave NaN out, so a floating-point column can hold one whatever its bounds.
    pub may_hold_nan: bool,
}

impl Range<'_> {
    pub const UNKNOWN: Self = Self {
        min: Value::Null,
        max: Value::Null,
        may_hold_null: true,
        may_hold_value: true,
        may_hold_nan: false,
    };

    fn contains(&self, value: Value<'_>) -> bool {
        match value {
            Value::Null => self.may_hold_null,
            Value::NAN if self.may_hold_nan => true,
            _ => self.may_hold_value && self.min <= value && self.reaches(value),
        }
    }

    /// Writers cut long text to a prefix, so the maximum also covers whatever starts with it.
    fn reaches(&self, value: Value<'_>) -> bool {
        match (value, self.max) {
            (_, Value::Null) => true,
            (Value::Bytes(value), Value::Bytes(max)) => value <= max || value.starts_with(max),
            (value, max) => value <= max,
        }
    }
}

#[derive(Debug)]
pub(crate) struct KeyFilter {
    keys: Keys,
    /// For each column, its rows in ascending order, NULLs first.
    sorted: Vec<OnceLock<Vec<u32>>>,
}

impl KeyFilter {
    /// The most memory that one row of one column takes here.
    pub const BYTES_PER_VALUE: usize = 4;

    pub fn new(keys: Keys) -> Self {
        Self { sorted: keys.columns.iter().map(|_| OnceLock::new()).collect(), keys }
    }

    pub fn keys(&self) -> &Keys {
        &self.keys
    }

    /// False only if no key lies within all of `ranges`, which has one range for each column.
    pub fn may_match(&self, ranges: &[Range<'_>]) -> bool {
        let fits = |row: usize| {
            self.keys.columns.iter().zip(ranges).all(|(column, range)| range.contains(column.value(row)))
        };
        let len = self.keys.len();
        if (0..len).step_by(len.div_ceil(SAMPLE).max(1)).any(fits) {
            return true;
        }
        let count = |rows: &[&[u32]; 3]| rows.iter().map(|part| part.len()).sum::<usize>();
        let mut fewest: Option<[&[u32]; 3]> = None;
        for (index, range) in ranges.iter().enumerate() {
            let candidates = self.candidates(index, range);
            if count(&candidates) == 0 {
                return false;
            }
            fewest = fewest.into_iter().chain([candidates]).min_by_key(count);
        }
        fewest.is_none_or(|rows| {
            count(&rows) > MOST_CANDIDATES || rows.into_iter().flatten().any(|&row| fits(row as usize))
        })
    }

    /// The rows that fit `range` in one column: NULLs, values within its bounds, and NaNs.
    fn candidates(&self, index: usize, range: &Range<'_>) -> [&[u32]; 3] {
        let column = &self.keys.columns[index];
        let sorted = self.sorted[index].get_or_init(|| sort(column));
        let value = |row: &u32| column.value(*row as usize);
        let (nulls, values) = sorted.split_at(sorted.partition_point(|row| value(row) == Value::Null));
        let from_min = &values[values.partition_point(|row| value(row) < range.min)..];
        let within = &from_min[..from_min.partition_point(|row| range.reaches(value(row)))];
        let nans = &values[values.partition_point(|row| value(row) < Value::NAN)..];
        [(range.may_hold_null, nulls), (range.may_hold_value, within), (range.may_hold_nan, nans)]
            .map(|(possible, rows)| if possible { rows } else { &[] })
    }
}

fn sort(column: &KeyColumn) -> Vec<u32> {
    let mut rows: Vec<u32> = (0..column.len() as u32).collect();
    rows.sort_unstable_by_key(|&row| column.value(row as usize));
    rows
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
        let mut verdicts = [0, 0];
        for _ in 0..300 {
            let mut value = || random.random_bool(0.98).then(|| random.random_range(0..200_i64));
            let rows: Vec<[Option<i64>; 2]> = (0..200).map(|_| [value(), value()]).collect();
            let column = |i: usize| KeyColumn::Words(rows.iter().map(|row| row[i]).collect::<Int64Array>());
            let filter = KeyFilter::new(Keys { columns: vec![column(0), column(1)] });
            let bounds = [(); 2].map(|()| (random.random_range(0..200), random.random_bool(0.3)));
            let ranges = bounds.map(|(min, may_hold_null)| Range {
                min: Value::Word(min),
                max: Value::Word(min + 10),
                may_hold_null,
                ..Range::UNKNOWN
            });
            let expected = rows.iter().any(|row| {
                row.iter()
                    .zip(bounds)
                    .all(|(v, (min, null))| v.map_or(null, |v| (min..=min + 10).contains(&v)))
            });
            assert_eq!(filter.may_match(&ranges), expected);
            verdicts[usize::from(expected)] += 1;
        }
        assert!(verdicts.iter().all(|&count| count > 50), "{verdicts:?}");
    }
}
