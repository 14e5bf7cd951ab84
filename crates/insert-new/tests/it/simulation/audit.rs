//! Checks the promise against what was committed and what each writer was told.

use std::collections::HashSet;
use std::ops::Range;

use itertools::Itertools;
use serde_json::Value;

use super::Job;
use super::history::{History, Row, Version};
use crate::world::World;
use datafusion_insert_new::{Error, Outcome};

#[derive(Debug)]
pub struct Report {
    pub job: Job,
    pub result: datafusion_insert_new::Result<Outcome>,
    /// The versions that were the latest at some time while it ran.
    pub during: Range<usize>,
}

/// Rivals never fail a writer. Only a log cleaned up while its commit is in flight can leave it in doubt.
pub fn all_succeeded(reports: &[Report], cleans_log: bool) -> Result<(), String> {
    for report in reports {
        let excused = cleans_log && matches!(report.result, Err(Error::OutcomeUnknown { .. }));
        ensure!(report.result.is_ok() || excused, "a writer failed on a healthy store: {report:?}");
    }
    Ok(())
}

pub async fn audit(
    world: &World,
    history: &History,
    reports: &[Report],
    reads_back: bool,
) -> Result<(), String> {
    let versions = history.versions("t");
    audit_commits(history, "t", "id")?;
    audit_commits(history, "bad", "row")?;
    for (index, report) in reports.iter().enumerate() {
        let is_last_run = !reports[index + 1..].iter().any(|later| later.job.number == report.job.number);
        audit_report(history, &versions, report, is_last_run)
            .map_err(|problem| format!("{problem}: {report:?}"))?;
    }
    if let (Some(latest), true) = (versions.last(), reads_back) {
        let expected = history
            .rows(&latest.live)
            .iter()
            .map(|row| format!("{}:{}", row["id"], row["job"]))
            .sorted()
            .join(" ");
        let read = world.read_twice("SELECT id || ':' || job FROM t ORDER BY 1").await;
        ensure!(read == expected, "delta-rs reads {read}, not {expected}");
    }
    Ok(())
}

fn audit_commits(history: &History, table: &str, key: &str) -> Result<(), String> {
    let versions = history.versions(table);
    let keys = |rows: Vec<Row>| rows.iter().map(|row| row[key].clone()).collect_vec();
    let mut before = &Version::default();
    for (number, version) in versions.iter().enumerate() {
        ensure!(version.missing.is_empty(), "{table} version {number} points at missing files: {version:?}");
        ensure!(version.columns.starts_with(&before.columns), "{table} version {number} loses a column");
        if version.operation == "INSERT NEW" {
            let properties = |version: &Version| version.metadata["configuration"].clone();
            ensure!(
                number == 0 || properties(version) == properties(before),
                "{table} version {number} changes a property"
            );
            let stored: HashSet<_> = keys(history.rows(&before.live)).into_iter().collect();
            let added = keys(history.rows(&version.added));
            ensure!(
                added.iter().all_unique() && !added.iter().any(|key| stored.contains(key)),
                "{table} version {number} stores a key again"
            );
            ensure!(version.live.is_superset(&before.live), "{table} version {number} removes a file");
        }
        before = version;
    }
    ensure!(history.missing(table, before).is_empty(), "a live file of {table} was deleted");
    Ok(())
}

fn audit_report(
    history: &History,
    versions: &[Version],
    report: &Report,
    is_last_run: bool,
) -> Result<(), String> {
    let Report { job, result, during } = report;
    let is_ours = |row: &Row| row["job"] == job.number.to_string();
    let added = |version: &Version| {
        history.rows(&version.added).into_iter().filter(is_ours).map(|row| row["id"].clone())
    };
    let outcome = match result {
        Ok(outcome) => outcome,
        Err(Error::OutcomeUnknown { .. }) => return Ok(()),
        Err(error) => {
            let mut later =
                versions[during.clone()].iter().skip(1).filter(|version| version.operation == "INSERT NEW");
            ensure!(later.all(|version| added(version).count() == 0), "a writer that failed did commit");
            ensure!(error.is_transient() && !is_last_run, "an outage was reported as permanent");
            return Ok(());
        }
    };
    let version = &versions[outcome.version.unwrap() as usize];
    let inserted = if outcome.committed { added(version).collect_vec() } else { Vec::new() };
    ensure!(inserted.len() as u64 == outcome.inserted, "it committed {inserted:?}");
    ensure!(
        outcome.inserted + outcome.skipped + outcome.quarantined == job.ids().len() as u64,
        "the counts do not add up"
    );
    ensure!(
        !outcome.committed
            || job.new_column.is_none_or(|name| version.columns.contains(&format!("\"{name}\""))),
        "its new column is not in its commit"
    );

    let seen = versions[during.clone()].iter().flat_map(|version| history.rows(&version.live)).collect_vec();
    let quarantine = history.rows(&history.versions("bad").pop().unwrap_or_default().live);
    let set_aside = quarantine.iter().map(|row| serde_json::from_str::<Value>(&row["row"]).unwrap());
    let set_aside = set_aside
        .filter(|row| row["job"] == job.number)
        .map(|row| row["id"].as_str().map(str::to_owned))
        .collect_vec();
    ensure!(set_aside.len() as u64 >= outcome.quarantined, "the quarantine holds only {set_aside:?}");
    for id in job.ids() {
        let stored = seen.iter().filter(|row| Some(&row["id"]) == id.as_ref()).collect_vec();
        ensure!(id.is_none() || !stored.is_empty(), "key {id:?} was acknowledged, and never in the table");
        let is_rejected = id.is_none() || (job.quarantines_conflicts && !stored.into_iter().any(is_ours));
        ensure!(!is_rejected || set_aside.contains(&id), "the rejected row {id:?} is not in the quarantine");
    }
    Ok(())
}
