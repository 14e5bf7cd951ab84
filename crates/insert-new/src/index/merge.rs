//! Chooses the pieces to rewrite along with some new rows.
//!
//! A piece is merged with those smaller than it once they hold half as many rows as it does. So
//! sizes more than double from piece to piece, and n small loads leave about log n pieces.

use itertools::Itertools;

use super::file::TAIL_BYTES;

/// A piece of up to this many rows is fetched whole when it is opened, so it is always merged.
const SMALL_ROWS: u64 = TAIL_BYTES / 16;

#[derive(Debug, Clone, Copy)]
pub(super) struct Size {
    pub stored: u64,
    /// The rows that the piece is still responsible for.
    pub live: u64,
}

impl Size {
    /// Rewriting once a quarter is dead keeps the index below 12 bytes a live row, even with 8-byte entries.
    fn is_wasteful(self) -> bool {
        4 * (self.stored - self.live) > self.stored
    }
}

/// The positions in `pieces` to merge. `new` counts the rows of a piece about to be written, if any.
pub(super) fn to_merge(pieces: &[Size], new: Option<u64>, capacity: u64) -> Vec<usize> {
    let ascending = (0..pieces.len()).sorted_by_key(|&piece| pieces[piece].live).collect_vec();
    let (mut smaller, mut count) = (new.unwrap_or(0), 0);
    for (position, live) in ascending.iter().map(|&piece| pieces[piece].live).enumerate() {
        let has_others = position > 0 || new.is_some();
        if has_others && smaller + live <= capacity && live <= SMALL_ROWS.max(2 * smaller) {
            count = position + 1;
        }
        smaller += live;
    }
    let mut chosen = ascending[..count].to_vec();
    let mut rows = new.unwrap_or(0) + chosen.iter().map(|&piece| pieces[piece].live).sum::<u64>();
    for &piece in &ascending[count..] {
        if pieces[piece].is_wasteful() && rows + pieces[piece].live <= capacity {
            rows += pieces[piece].live;
            chosen.push(piece);
        }
    }
    chosen
}

#[cfg(test)]
mod tests {
    use super::*;

    const CAPACITY: u64 = 1 << 24;

    fn full(rows: u64) -> Size {
        Size { stored: rows, live: rows }
    }

    #[test]
    fn many_small_loads_leave_few_pieces_and_rewrite_each_row_few_times() {
        let mut pieces = vec![full(CAPACITY), full(3_000_000)];
        let mut written = 0;
        for _ in 0..20_000 {
            let chosen = to_merge(&pieces, Some(500), CAPACITY);
            let rows =
                500 + chosen.iter().sorted().rev().map(|&piece| pieces.remove(piece).live).sum::<u64>();
            assert!(rows <= CAPACITY && pieces.len() <= 12, "{rows} rows beside {pieces:?}");
            pieces.push(full(rows));
            written += rows;
        }
        assert!(written / (20_000 * 500) <= 16, "{written}");
    }

    #[test]
    fn a_piece_is_rewritten_alone_only_if_much_of_it_is_dead_and_it_fits() {
        assert_eq!(to_merge(&[full(10)], None, CAPACITY), [0; 0]);
        assert_eq!(to_merge(&[Size { stored: 100, live: 75 }], None, CAPACITY), [0; 0]);
        assert_eq!(to_merge(&[Size { stored: 100, live: 74 }], None, CAPACITY), [0]);
        assert_eq!(to_merge(&[Size { stored: 100, live: 74 }], None, 50), [0; 0]);
    }
}
