//! Notices that are printed after a load, besides its counts.

use std::collections::HashSet;
use std::time::Duration;

use datafusion_insert_new::Outcome;

use crate::catalog::identifier;
use crate::script::lexer::quoted;
use crate::terminal::{counted, grouped};

/// An index is suggested only after a load that takes this long and reads `MANY_KEYS` stored keys.
const SLOW: Duration = Duration::from_millis(500);
const MANY_KEYS: u64 = 100_000;

/// One line each, for standard error.
pub fn after_load(outcome: &Outcome) -> impl Iterator<Item = String> {
    [created(outcome), repeats(outcome)].into_iter().flatten()
}

fn created(outcome: &Outcome) -> Option<String> {
    outcome.created.then(|| format!("Created the Delta table {}", outcome.table))
}

fn repeats(outcome: &Outcome) -> Option<String> {
    let verb = if outcome.committed { "Inserted" } else { "Would insert" };
    (outcome.duplicates_inserted > 0).then(|| {
        format!(
            "{verb} {} of a key within the batch; to keep one row a key, add OPTIONS (duplicates = 'any')",
            counted(outcome.duplicates_inserted, "repeat")
        )
    })
}

/// Suggests each index only once in a session.
#[derive(Default)]
pub struct IndexAdvice(HashSet<String>);

impl IndexAdvice {
    pub fn after_load(&mut self, outcome: &Outcome, time: Duration, keys_read: u64) -> Option<String> {
        if !outcome.index_would_help || time < SLOW || keys_read < MANY_KEYS {
            return None;
        }
        let keys = Vec::from_iter(outcome.keys.iter().map(|key| identifier(key))).join(", ");
        let statement = format!("CREATE INDEX ON {} ({keys});", quoted(&outcome.table, '\''));
        let notice = format!(
            "This load read {} stored keys, most of the table. To spare the next ones that, run: {statement}",
            grouped(keys_read)
        );
        self.0.insert(statement).then_some(notice)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_index_is_suggested_once_and_only_after_a_slow_load_that_read_many_keys() {
        let mut advice = IndexAdvice::default();
        let mut outcome = Outcome::default();
        assert_eq!(advice.after_load(&outcome, SLOW, MANY_KEYS), None);
        outcome.index_would_help = true;
        let loads = [(SLOW / 2, MANY_KEYS), (SLOW, MANY_KEYS - 1), (SLOW, MANY_KEYS), (SLOW, MANY_KEYS)];
        let suggested = loads.map(|(time, keys)| advice.after_load(&outcome, time, keys).is_some());
        assert_eq!(suggested, [false, false, true, false]);
    }
}
