//! Divides a sequence of files into even parts, keeping their order.

use std::ops::Range;

/// Splits items of the given sizes into even parts. Each part lists its items with the byte range that
/// it takes from each. Every item appears, even an empty one, and its ranges leave no gap.
pub fn split_ranges(sizes: &[u64], parts: usize) -> Vec<Vec<(usize, Range<u64>)>> {
    let total: u128 = sizes.iter().map(|&size| u128::from(size)).sum();
    let end_of = |part: usize| total * (part as u128 + 1) / parts as u128;
    let (mut cuts, mut part, mut first) = (vec![Vec::new(); parts], 0, 0);
    for (item, &size) in sizes.iter().enumerate() {
        let mut start = 0;
        loop {
            while part + 1 < parts && end_of(part) <= first + u128::from(start) {
                part += 1;
            }
            let end = (end_of(part) - first).min(size.into()) as u64;
            cuts[part].push((item, start..end));
            start = end;
            if start == size {
                break;
            }
        }
        first += u128::from(size);
    }
    cuts
}

/// Like [`split_ranges`], for items that must stay whole. Each goes to the part that holds its middle.
pub fn assign_whole(sizes: &[u64], parts: usize) -> Vec<Vec<usize>> {
    let total: u128 = sizes.iter().map(|&size| u128::from(size)).sum();
    let (mut dealt, mut first) = (vec![Vec::new(); parts], 0);
    for (item, &size) in sizes.iter().enumerate() {
        dealt[((first + u128::from(size) / 2) * parts as u128 / (total + 1)) as usize].push(item);
        first += u128::from(size);
    }
    dealt
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn every_byte_falls_to_one_part_in_order_and_the_parts_are_even() {
        let mut random = StdRng::seed_from_u64(9);
        for _ in 0..2_000 {
            let sizes = (0..random.random_range(0..6)).map(|_| random.random_range(0..9_u64)).collect_vec();
            let parts = random.random_range(1..12);
            let bytes = |(item, range): (usize, Range<u64>)| range.map(move |byte| (item, byte));
            let all = sizes.iter().enumerate().flat_map(|(item, &size)| bytes((item, 0..size))).collect_vec();

            let cuts = split_ranges(&sizes, parts);
            assert_eq!(cuts.concat().into_iter().flat_map(bytes).collect_vec(), all);
            assert_eq!(cuts.concat().iter().map(|(item, _)| item).dedup().count(), sizes.len());
            let largest = cuts.into_iter().map(|part| part.into_iter().flat_map(bytes).count()).max();
            assert_eq!(largest, Some(all.len().div_ceil(parts)));
            assert_eq!(assign_whole(&sizes, parts).concat(), (0..sizes.len()).collect_vec());
        }
        assert_eq!(assign_whole(&[10; 8], 4), [[0, 1], [2, 3], [4, 5], [6, 7]]);
    }
}
