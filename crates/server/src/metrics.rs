//! Counters, in Prometheus's text format.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::http::StatusCode;
use datafusion_insert_new::Outcome;
use parking_lot::Mutex;

/// The upper bounds of the histogram, in seconds.
const BUCKETS: [f64; 12] = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0];
const OUTCOMES: [&str; 3] = ["inserted", "skipped", "quarantined"];

#[derive(Default)]
pub struct Metrics(Mutex<Counts>);

#[derive(Default, Clone)]
struct Counts {
    by_status: BTreeMap<u16, u64>,
    /// The requests that took at most each bound.
    within: [u64; BUCKETS.len()],
    seconds: f64,
    tables: BTreeMap<String, TableCounts>,
}

#[derive(Default, Clone)]
struct TableCounts {
    rows: [u64; OUTCOMES.len()],
    version: u64,
}

/// What is measured at the moment of a scrape.
pub struct Gauges {
    pub connections: usize,
    pub loads: usize,
    pub reserved_bytes: usize,
}

impl Metrics {
    pub fn count_request(&self, status: StatusCode, took: Duration) {
        let seconds = took.as_secs_f64();
        let mut counts = self.0.lock();
        *counts.by_status.entry(status.as_u16()).or_default() += 1;
        counts.seconds += seconds;
        counts
            .within
            .iter_mut()
            .zip(BUCKETS)
            .for_each(|(count, bound)| *count += u64::from(seconds <= bound));
    }

    /// Only a table that exists gets here, so clients cannot make up labels.
    pub fn count_rows(&self, table: &str, outcome: &Outcome) {
        let mut counts = self.0.lock();
        let table = counts.tables.entry(table.to_owned()).or_default();
        let added = [outcome.inserted, outcome.skipped, outcome.quarantined];
        table.rows.iter_mut().zip(added).for_each(|(rows, added)| *rows += added);
        table.version = table.version.max(outcome.version.unwrap_or(0));
    }

    pub fn render(&self, gauges: &Gauges) -> String {
        let Counts { by_status, within, seconds, tables } = self.0.lock().clone();
        let requests: u64 = by_status.values().sum();
        let statuses = by_status.iter().map(|(status, count)| format!("{{status=\"{status}\"}} {count}"));
        let buckets =
            BUCKETS.iter().zip(within).map(|(bound, count)| format!("_bucket{{le=\"{bound}\"}} {count}"));
        let totals = [
            format!("_bucket{{le=\"+Inf\"}} {requests}"),
            format!("_sum {seconds}"),
            format!("_count {requests}"),
        ];
        let rows = tables.iter().flat_map(|(table, counts)| {
            let sample =
                move |(outcome, rows)| format!("{{table={},outcome=\"{outcome}\"}} {rows}", label(table));
            OUTCOMES.into_iter().zip(counts.rows).map(sample)
        });
        let versions =
            tables.iter().map(|(table, counts)| format!("{{table={}}} {}", label(table), counts.version));
        let gauge = |name, help, value: usize| family(name, "gauge", help, [format!(" {value}")]);
        [
            family(
                "requests_total",
                "counter",
                "Requests to load rows, by the status of the reply.",
                statuses,
            ),
            family(
                "request_seconds",
                "histogram",
                "From a request's headers to its reply.",
                buckets.chain(totals),
            ),
            family("rows_total", "counter", "Rows of the requests that succeeded.", rows),
            family("table_version", "gauge", "The highest version that a reply has named.", versions),
            gauge("connections", "Open connections.", gauges.connections),
            gauge("loads", "Requests that have been received, and wait for their commit.", gauges.loads),
            gauge("reserved_bytes", "Memory that counts against the limit.", gauges.reserved_bytes),
        ]
        .concat()
    }
}

/// Each of `samples` is what follows the name on a line.
fn family(name: &str, kind: &str, help: &str, samples: impl IntoIterator<Item = String>) -> String {
    let name = format!("insert_new_{name}");
    let lines = samples.into_iter().map(|sample| format!("{name}{sample}\n"));
    [format!("# HELP {name} {help}\n# TYPE {name} {kind}\n")].into_iter().chain(lines).collect()
}

/// A table's name has no control character or backslash, so only its quotes need escaping.
fn label(table: &str) -> String {
    format!("\"{}\"", table.replace('"', "\\\""))
}
