//! An index of the distinct keys among some rows.
//!
//! Each key has one leader, the row that stands for it; its other rows are repeats. The index
//! holds only the leaders' positions, and compares against the key columns themselves.

use arrow::array::Array;
use arrow::compute::{max, min};
use hashbrown::HashTable;

use super::bloom::BloomFilter;
use super::canonical::{KeyColumn, KeyValue, Keys};

/// Rows hashed at a time, so that the hashes stay in cache.
const CHUNK: usize = 8192;
const VACANT: u32 = u32::MAX;

#[derive(Debug)]
pub struct KeyTable {
    keys: Keys,
    index: Index,
    repeats: Vec<u32>,
}

#[derive(Debug)]
enum Index {
    Hashed(HashTable<u32>, BloomFilter),
    /// One slot for each value from `first` up. Serial ids need no hashing, and are visited in order.
    Dense {
        first: i64,
        slots: Vec<u32>,
    },
}

impl KeyTable {
    /// The most memory that a row takes here, beyond its key columns.
    pub const BYTES_PER_ROW: usize = 16;

    /// A key's leader is its row with the lowest `rank`. Without ranks, or in a tie, it is the earliest.
    pub fn new(keys: Keys, rank: Option<&KeyColumn>) -> Self {
        let mut repeats = Vec::new();
        let mut place = |leader: &mut u32, row: usize| {
            if *leader == VACANT {
                *leader = row as u32;
            } else {
                let wins = rank.is_some_and(|rank| rank.value(row) < rank.value(*leader as usize));
                repeats.push(if wins { std::mem::replace(leader, row as u32) } else { row as u32 });
            }
        };
        let index = if let Some((words, first, span)) = dense(&keys) {
            let mut slots = vec![VACANT; span];
            words.iter().enumerate().for_each(|(row, word)| place(&mut slots[(word - first) as usize], row));
            Index::Dense { first, slots }
        } else {
            let mut leaders = HashTable::with_capacity(keys.len());
            let mut bloom = BloomFilter::for_keys(keys.len());
            for start in (0..keys.len()).step_by(CHUNK) {
                for (row, hash) in (start..).zip(keys.slice(start, CHUNK.min(keys.len() - start)).hashes()) {
                    let same = |&leader: &u32| keys.same(leader as usize, &keys, row);
                    let entry = leaders.entry(hash, same, |&leader| keys.hash(leader as usize));
                    place(entry.or_insert(VACANT).get_mut(), row);
                    bloom.insert(hash);
                }
            }
            Index::Hashed(leaders, bloom)
        };
        Self { keys, index, repeats }
    }

    pub fn distinct(&self) -> usize {
        self.keys.len() - self.repeats.len()
    }

    /// Calls `found` with the leader of each key of `other` that is in this table.
    pub fn probe(&self, other: &Keys, found: impl FnMut(usize)) {
        match &self.index {
            Index::Hashed(_, bloom) => {
                let likely = other.hashes().into_iter().enumerate().filter(|(_, hash)| bloom.may_hold(*hash));
                likely.filter_map(|(row, hash)| self.leader(other, row, || hash)).for_each(found);
            }
            Index::Dense { first, slots } if let Some(words) = other.columns[0].plain_words() => {
                words.iter().filter_map(|&word| dense_leader(*first, slots, word)).for_each(found);
            }
            Index::Dense { .. } => {
                (0..other.len())
                    .filter_map(|row| self.leader(other, row, || other.hash(row)))
                    .for_each(found);
            }
        }
    }

    /// The rows of `other` whose keys are in this table.
    pub fn matching_rows<'a>(&'a self, other: &'a Keys) -> impl Iterator<Item = usize> + 'a {
        let may_hold =
            move |hash| if let Index::Hashed(_, bloom) = &self.index { bloom.may_hold(hash) } else { true };
        let hashes = other.hashes().into_iter().enumerate();
        hashes
            .filter(move |&(row, hash)| may_hold(hash) && self.leader(other, row, || hash).is_some())
            .map(|(row, _)| row)
    }

    /// The rows that do not lead their key.
    pub fn repeat_rows(&self) -> impl Iterator<Item = usize> {
        self.repeats.iter().map(|&row| row as usize)
    }

    /// Each repeat paired with its leader.
    pub fn repeats(&self) -> impl Iterator<Item = (usize, usize)> {
        self.repeat_rows()
            .filter_map(|row| Some((row, self.leader(&self.keys, row, || self.keys.hash(row))?)))
    }

    #[inline]
    fn leader(&self, keys: &Keys, row: usize, hash: impl FnOnce() -> u64) -> Option<usize> {
        match &self.index {
            Index::Hashed(leaders, _) => {
                let leader = leaders.find(hash(), |&leader| self.keys.same(leader as usize, keys, row))?;
                Some(*leader as usize)
            }
            Index::Dense { first, slots } => {
                let KeyValue::Word(word) = keys.columns[0].value(row) else { return None };
                dense_leader(*first, slots, word)
            }
        }
    }
}

#[inline]
fn dense_leader(first: i64, slots: &[u32], word: i64) -> Option<usize> {
    let leader = *slots.get(usize::try_from(word.checked_sub(first)?).ok()?)?;
    (leader != VACANT).then_some(leader as usize)
}

/// The keys as integers, their minimum and the size of their range, if they fill at least a third of it.
fn dense(keys: &Keys) -> Option<(&[i64], i64, usize)> {
    let [KeyColumn::Words(words)] = keys.columns.as_slice() else { return None };
    let first = min(words).filter(|_| words.null_count() == 0)?;
    let width =
        usize::try_from(max(words)?.checked_sub(first)?).ok().filter(|&width| width < 3 * words.len())?;
    Some((words.values(), first, width + 1))
}
