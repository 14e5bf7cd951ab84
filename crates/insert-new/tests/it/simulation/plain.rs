//! Our writers that check no keys. A rerun would repeat their work, so what they report must be true.

use std::time::Duration;

use datafusion::prelude::SessionContext;
use datafusion_delta_sql::{DeltaSqlExt, Destructive};
use datafusion_insert_new::prelude::*;
use datafusion_insert_new::{Error, Result, WriteOutcome};
use itertools::Itertools;
use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

use super::KEYS;
use super::history::{History, Version};
use crate::world::TABLE;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Kind {
    Append,
    Overwrite,
    Alter,
}

#[derive(Debug)]
pub struct Report {
    kind: Kind,
    /// In the statement's row, or in the name of its property.
    number: i64,
    result: Result<WriteOutcome>,
}

pub async fn write(
    context: SessionContext,
    history: &History,
    mut random: StdRng,
    writer: i64,
) -> Vec<Report> {
    let context = context.with_delta_sql([Destructive::Rows]);
    let mut reports = Vec::new();
    for job in 0..random.random_range(1..4) {
        tokio::time::sleep(Duration::from_millis(random.random_range(0..400))).await;
        if history.versions("t").is_empty() {
            continue;
        }
        let number = 1000 + 10 * writer + job;
        let row = format!("'{TABLE}' (id, job) VALUES ('{}', {number})", random.random_range(0..KEYS));
        let kind = *[Kind::Append, Kind::Append, Kind::Overwrite, Kind::Alter].choose(&mut random).unwrap();
        let sql = match kind {
            Kind::Append => format!("INSERT INTO {row}"),
            Kind::Overwrite => format!("INSERT OVERWRITE {row}"),
            Kind::Alter => format!("ALTER TABLE '{TABLE}' SET TBLPROPERTIES ('job{number}' = 'done')"),
        };
        let result =
            context.run_sql(sql).execute().await.map(|results| results.write_outcome().unwrap().clone());
        reports.push(Report { kind, number, result });
    }
    reports
}

pub fn audit(history: &History, report: &Report, is_healthy: bool, cleans_log: bool) -> Result<(), String> {
    let Report { kind, number, result } = report;
    let versions = history.versions("t");
    let has_property =
        |version: &Version| version.metadata["configuration"].get(format!("job{number}")).is_some();
    let is_ours = |&at: &usize| match kind {
        Kind::Alter => has_property(&versions[at]) && !has_property(&versions[at - 1]),
        // Rivals copy rows into files of their own, and RESTORE brings ours back.
        _ => {
            let ours = versions[at].added.iter().filter(|file| !file.contains("rival"));
            versions[at].operation == "WRITE"
                && history.rows(ours).iter().any(|row| row["job"] == number.to_string())
        }
    };
    let landed = (1..versions.len()).filter(is_ours).collect_vec();
    ensure!(landed.len() <= 1, "it was committed as versions {landed:?}");
    match result {
        Ok(outcome) => {
            ensure!(
                outcome.committed && landed == [outcome.version.unwrap() as usize],
                "it landed as {landed:?}"
            );
        }
        Err(error @ Error::OutcomeUnknown { .. }) => {
            ensure!(!error.is_transient(), "it invites a rerun");
            ensure!(cleans_log || !is_healthy, "it is in doubt on a healthy store");
        }
        Err(error) => {
            ensure!(landed.is_empty(), "it failed, and landed as {landed:?}");
            ensure!(
                matches!(error, Error::TableChanged { .. }) || !is_healthy,
                "it failed on a healthy store"
            );
        }
    }
    for &at in &landed {
        let (before, after) = (&versions[at - 1], &versions[at]);
        let kept = after.live.intersection(&before.live).count();
        ensure!(kept == if *kind == Kind::Overwrite { 0 } else { before.live.len() }, "it kept {kept} files");
        let properties = |version: &Version| version.metadata["configuration"].as_object().unwrap().len();
        ensure!(
            properties(after) == properties(before) + usize::from(*kind == Kind::Alter),
            "it lost a property"
        );
        ensure!(after.columns == before.columns, "it changed the columns");
    }
    Ok(())
}
