//! A hash table of the distinct keys among some rows.
//!
//! Each key has one leader, the row that stands for it; its other rows are repeats. The table
//! holds only the leaders' positions, and compares against the key columns themselves.

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use super::{KeyColumn, Keys};

/// Rows hashed at a time, so that the hashes stay in cache.
const CHUNK: usize = 8192;

#[derive(Debug)]
pub(crate) struct KeyTable {
    keys: Keys,
    leaders: HashTable<u32>,
    repeats: Vec<u32>,
}

impl KeyTable {
    /// The most memory that a row takes here, beyond its key columns.
    pub const BYTES_PER_ROW: usize = 16;

    /// The row of least `rank` leads its key. Without ranks, and among ties, the earliest does.
    pub fn new(keys: Keys, rank: Option<&KeyColumn>) -> Self {
        let mut leaders = HashTable::with_capacity(keys.len());
        let mut repeats = Vec::new();
        for start in (0..keys.len()).step_by(CHUNK) {
            let hashes = keys.slice(start, CHUNK.min(keys.len() - start)).hashes();
            for (row, hash) in (start..).zip(hashes) {
                let same = |&leader: &u32| keys.same(leader as usize, &keys, row);
                match leaders.entry(hash, same, |&leader| keys.hash(leader as usize)) {
                    Entry::Vacant(slot) => drop(slot.insert(row as u32)),
                    Entry::Occupied(mut slot) => {
                        let leader = slot.get_mut();
                        let wins = rank.is_some_and(|rank| rank.value(row) < rank.value(*leader as usize));
                        repeats.push(if wins { std::mem::replace(leader, row as u32) } else { row as u32 });
                    }
                }
            }
        }
        Self { keys, leaders, repeats }
    }

    pub fn distinct(&self) -> usize {
        self.leaders.len()
    }

    /// Calls `found` with the leader of each key of `other` that is in this table.
    pub fn probe(&self, other: &Keys, mut found: impl FnMut(usize)) {
        for (row, hash) in other.hashes().into_iter().enumerate() {
            if let Some(leader) = self.leader(hash, other, row) {
                found(leader);
            }
        }
    }

    /// The rows that do not lead their key.
    pub fn repeat_rows(&self) -> impl Iterator<Item = usize> {
        self.repeats.iter().map(|&row| row as usize)
    }

    /// Each of those rows with its leader.
    pub fn repeats(&self) -> impl Iterator<Item = (usize, usize)> {
        self.repeat_rows().filter_map(|row| Some((row, self.leader(self.keys.hash(row), &self.keys, row)?)))
    }

    #[inline]
    fn leader(&self, hash: u64, keys: &Keys, row: usize) -> Option<usize> {
        let leader = self.leaders.find(hash, |&leader| self.keys.same(leader as usize, keys, row))?;
        Some(*leader as usize)
    }
}
