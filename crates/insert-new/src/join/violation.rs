//! A rule that some rows broke. The violations of a batch's shards are merged into one rejection.

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::policy::{Duplicates, EmptySource};
use crate::resolved::ResolvedInsert;
use crate::{Error, RejectedRow, Rejection, Result, Rule};

pub const EXAMPLES: usize = 3;

#[derive(Debug, Serialize, Deserialize)]
pub struct Violation {
    pub broken: ViolatedRule,
    pub rows: u64,
    /// The first few of them.
    pub examples: Vec<Example>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum ViolatedRule {
    /// An index into the conformer's rules.
    Row(u32),
    Duplicates,
    Conflicts,
}

/// Names of columns, and their values as SQL would spell them.
pub type Values = Vec<(String, String)>;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Example {
    /// Sorts as the row does in the batch.
    pub place: u64,
    pub key: Values,
    pub incoming: Values,
    pub stored: Values,
}

pub fn conflict_reason(insert: &ResolvedInsert) -> String {
    format!(
        "conflict: the key is already stored with another value of {}",
        insert.column_names(&insert.compared).join(" or ")
    )
}

pub fn refuse_empty(insert: &ResolvedInsert, rows: u64) -> Result<()> {
    if rows > 0 || insert.policy.empty_source == EmptySource::Allow {
        return Ok(());
    }
    let reason = "the query gave no rows, and empty_source = 'reject'";
    Err(rejected(insert, Rule::EmptySource, reason.to_owned(), 0, Vec::new()))
}

/// `set_aside` of `all` the source's rows would go to the quarantine.
pub fn refuse_too_many(insert: &ResolvedInsert, set_aside: u64, all: u64) -> Result<()> {
    let Some(limit) = insert.policy.max_invalid_rows.filter(|limit| !limit.allows(set_aside, all)) else {
        return Ok(());
    };
    let reason = format!("{set_aside} of {all} would be set aside, and max_invalid_rows = '{limit}'");
    Err(rejected(insert, Rule::MaxInvalidRows, reason, set_aside, Vec::new()))
}

/// Fails with the rule that the earliest row broke. Conflicts are reported only if nothing else is.
pub fn refuse(insert: &ResolvedInsert, violations: impl IntoIterator<Item = Violation>) -> Result<()> {
    let mut violations = violations.into_iter().collect_vec();
    let rank = |violation: &&Violation| {
        (violation.broken == ViolatedRule::Conflicts, violation.examples.first().map(|example| example.place))
    };
    let Some(broken) = violations.iter().min_by_key(rank).map(|violation| violation.broken) else {
        return Ok(());
    };
    violations.retain(|violation| violation.broken == broken);
    let rows = violations.iter().map(|violation| violation.rows).sum();
    let examples =
        violations.into_iter().flat_map(|violation| violation.examples).sorted_by_key(|row| row.place);
    let mut examples = examples
        .take(EXAMPLES)
        .map(|row| RejectedRow::new([row.key, row.incoming, row.stored]))
        .collect_vec();
    let (rule, reason) = match broken {
        ViolatedRule::Row(rule) => {
            let rule = &insert.conformer.rules[rule as usize];
            (rule.rule, rule.reason.clone())
        }
        ViolatedRule::Duplicates => {
            examples.dedup();
            let reason = match insert.policy.duplicates {
                Duplicates::Distinct => {
                    "a new key repeats within the batch with other values, and duplicates = 'distinct'"
                }
                _ => "a new key repeats within the batch, and duplicates = 'reject'",
            };
            (Rule::Duplicates, reason.to_owned())
        }
        ViolatedRule::Conflicts => (Rule::Conflicts, conflict_reason(insert)),
    };
    Err(rejected(insert, rule, reason, rows, examples))
}

fn rejected(
    insert: &ResolvedInsert,
    rule: Rule,
    reason: String,
    rows: u64,
    examples: Vec<RejectedRow>,
) -> Error {
    let property = insert.policy.property_of(rule.option()).cloned();
    let mut rejection = Rejection::new(insert.table.to_string(), rule, reason, property);
    rejection.rows = rows;
    rejection.examples = examples;
    Error::Rejected(Box::new(rejection))
}
