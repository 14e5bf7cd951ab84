//! One check of the table for the batches of several statements.
//!
//! The batches are laid end to end and probed as one. Each is then classified by its own anti-join, in
//! order, as if the batches before it had been committed:
//!
//! ```text
//! stored: 1      batch A: 1 2      batch B: 2 3
//!                inserts 2         2 is taken by A, so it inserts 3
//! ```

use std::ops::Range;
use std::sync::Arc;

use insert_new_common::memory::MemoryBudget;
use insert_new_common::rows::RowSet;
use insert_new_common::spill::SpillBuffer;
use insert_new_delta::log::Snapshot;
use insert_new_delta::scan::DeltaScanExec;
use itertools::Itertools;

use super::anti_join::AntiJoin;
use super::probe::{Matches, Probe, Repeats};
use crate::Result;
use crate::extension::ScanCounts;
use crate::index::Index;
use crate::resolved::{Pass, ResolvedInsert};

pub(crate) struct SharedJoin {
    /// That of the first batch. All have the same table, keys and compared columns.
    pub insert: Arc<ResolvedInsert>,
    pub index: Arc<Index>,
    pub checked: Option<Arc<Snapshot>>,
    probe: Probe,
    found: Matches,
    /// The rows of each batch.
    spans: Vec<Range<u32>>,
    /// For each row, the first one with its key.
    leaders: Vec<u32>,
}

/// The keys that the batches classified so far insert, by their leaders.
pub(crate) struct Claims(Vec<bool>);

impl SharedJoin {
    /// `scans` has one node for each of the insert's passes.
    pub async fn new(
        insert: &Arc<ResolvedInsert>,
        batches: &[&AntiJoin],
        scans: Vec<DeltaScanExec>,
        index: Arc<Index>,
        budget: &MemoryBudget,
    ) -> Result<Self> {
        let mut spans = Vec::<Range<u32>>::new();
        let mut valid = RowSet::new();
        for batch in batches {
            let start = spans.last().map_or(0, |span| span.end);
            spans.push(start..start + batch.held.rows as u32);
            valid.extend(batch.valid.iter().map(|row| start + row));
        }
        // Held batches differ only in columns that come after those compared.
        let held = SpillBuffer::concat(batches.iter().map(|batch| batch.held.clone()));
        let mut probe = Probe::new(scans, budget)?;
        probe.group(insert, (&held, &valid), Repeats::default()).await?;
        probe.set_index(Some(&index));
        let leaders = probe.side(Pass::Keys)?.0.leaders(held.rows).await?;
        let insert = Arc::clone(insert);
        Ok(Self { insert, index, checked: None, probe, found: Matches::default(), spans, leaders })
    }

    pub fn rows(&self) -> u64 {
        self.leaders.len() as u64
    }

    pub fn scanned(&self) -> ScanCounts {
        self.probe.stored_keys.scanned()
    }

    /// Checks the files that `snapshot` has gained since the last check.
    pub async fn advance(&mut self, snapshot: &Arc<Snapshot>) -> Result<()> {
        let (checked, found) =
            self.probe.check_since(&self.insert.table, self.checked.as_deref(), Arc::clone(snapshot)).await?;
        self.found.keys |= found.keys;
        self.found.values |= found.values;
        self.checked = Some(checked);
        Ok(())
    }

    pub fn no_claims(&self) -> Claims {
        Claims(vec![false; self.leaders.len()])
    }

    /// Classifies `join`, which is the batch at `place`, and adds the keys that it inserts to `claims`.
    ///
    /// False if it must wait for a later commit. That is so if it compares its values with stored ones,
    /// and an earlier batch claims one of its keys: a conflict must not rest on a row that may never land.
    pub async fn classify(&self, place: usize, join: &mut AntiJoin, claims: &mut Claims) -> Result<bool> {
        let span = &self.spans[place];
        let own = |rows: &RowSet| rows.range(span.clone()).map(|row| row - span.start).collect::<RowSet>();
        let found = Matches { keys: own(&self.found.keys), values: own(&self.found.values) };
        let key_of = |row: u32| self.leaders[(span.start + row) as usize] as usize;
        let absent = &join.valid - &found.keys;
        join.taken = absent.iter().filter(|&row| claims.0[key_of(row)]).collect();
        if self.insert.checks_conflicts() && !join.taken.is_empty() {
            return Ok(false);
        }
        // Rows can share a key only if one of them is not its key's leader.
        let keys = || join.valid.iter().map(key_of);
        if span.clone().any(|row| self.leaders[row as usize] != row) && !keys().all_unique() {
            join.group().await?;
        }
        join.checked.clone_from(&self.checked);
        join.set_index(Some(&self.index));
        join.judge(found).await?;
        join.classification.inserted.iter().for_each(|row| claims.0[key_of(row)] = true);
        Ok(true)
    }

    /// Frees the hash tables of a join that will check no more files.
    pub fn release_keys(&mut self) {
        self.probe.release();
    }
}
