//! What a load has to say besides its counts.

use datafusion_insert_new::Outcome;

use crate::terminal::counted;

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
