//! A rule that some rows broke. The offences of a batch's shards add up to one rejection.

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::exec::Load;
use crate::{ColumnValue, Duplicates, Error, RejectedRow, Rejection, Result, Rule};

pub(super) const EXAMPLES: usize = 3;

#[derive(Debug, Serialize, Deserialize)]
pub(in crate::exec) struct Offence {
    pub(super) broken: Broken,
    pub(super) rows: u64,
    /// The first few of them.
    pub examples: Vec<Example>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Broken {
    /// An index into the conformer's rules.
    Row(u32),
    Duplicates,
    Conflicts,
}

/// Names of columns, and their values as SQL would spell them.
pub(super) type Values = Vec<(String, String)>;

#[derive(Debug, Default, Serialize, Deserialize)]
pub(in crate::exec) struct Example {
    /// Sorts as the row does in the batch.
    pub place: u64,
    pub(super) key: Values,
    pub(super) incoming: Values,
    pub(super) stored: Values,
}

pub(in crate::exec) fn conflict_reason(load: &Load) -> String {
    format!(
        "conflict: the key is already stored with another value of {}",
        load.column_names(&load.compared).join(" or ")
    )
}

pub(in crate::exec) fn refuse_empty(load: &Load, rows: u64) -> Result<()> {
    if rows > 0 || load.policy.empty_source == crate::EmptySource::Allow {
        return Ok(());
    }
    let reason = "the query gave no rows, and empty_source = 'reject'";
    Err(rejected(load, Rule::EmptySource, reason.to_owned(), 0, Vec::new()))
}

/// Fails for the rule that the earliest row broke. A repeat counts before any conflict.
pub(in crate::exec) fn refuse(load: &Load, offences: impl IntoIterator<Item = Offence>) -> Result<()> {
    let mut offences = offences.into_iter().collect_vec();
    let rank = |offence: &&Offence| {
        (offence.broken == Broken::Conflicts, offence.examples.first().map(|example| example.place))
    };
    let Some(broken) = offences.iter().min_by_key(rank).map(|offence| offence.broken) else { return Ok(()) };
    offences.retain(|offence| offence.broken == broken);
    let rows = offences.iter().map(|offence| offence.rows).sum();
    let examples = offences.into_iter().flat_map(|offence| offence.examples).sorted_by_key(|row| row.place);
    let mut examples = examples.take(EXAMPLES).map(RejectedRow::from).collect_vec();
    let (rule, reason) = match broken {
        Broken::Row(rule) => {
            let rule = &load.conformer.rules[rule as usize];
            (rule.rule, rule.reason.clone())
        }
        Broken::Duplicates => {
            examples.dedup();
            let reason = match load.policy.duplicates {
                Duplicates::Distinct => {
                    "a new key repeats within the batch with other values, and duplicates = 'distinct'"
                }
                _ => "a new key repeats within the batch, and duplicates = 'reject'",
            };
            (Rule::Duplicates, reason.to_owned())
        }
        Broken::Conflicts => (Rule::Conflicts, conflict_reason(load)),
    };
    Err(rejected(load, rule, reason, rows, examples))
}

fn rejected(load: &Load, rule: Rule, reason: String, rows: u64, examples: Vec<RejectedRow>) -> Error {
    let (table, table_property) = (load.table.to_string(), load.policy.property_of(rule.option()).cloned());
    Error::Rejected(Box::new(Rejection { table, rule, reason, rows, examples, table_property }))
}

impl From<Example> for RejectedRow {
    fn from(example: Example) -> Self {
        let [key, incoming, stored] = [example.key, example.incoming, example.stored]
            .map(|values| values.into_iter().map(|(column, value)| ColumnValue { column, value }).collect());
        Self { key, incoming, stored }
    }
}
