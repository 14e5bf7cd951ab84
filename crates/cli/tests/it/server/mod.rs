//! `insert-new serve`, as a process on loopback.

mod bodies;
mod limits;
mod process;
mod tables;

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;

use crate::support::Sandbox;

const GZIP: &str = "Content-Encoding: gzip";
const CSV: &str = "Content-Type: text/csv";
const PARQUET: &str = "Content-Type: application/vnd.apache.parquet";

/// A warehouse with the table `t`.
fn warehouse(columns: &str, properties: &str) -> Sandbox {
    let sandbox = Sandbox::new().with_server_token();
    let properties =
        if properties.is_empty() { String::new() } else { format!("TBLPROPERTIES ({properties})") };
    sandbox.query(&format!("CREATE TABLE './t' ({columns}) USING DELTA {properties}"));
    sandbox
}

fn trees() -> Sandbox {
    warehouse("id BIGINT PRIMARY KEY, name STRING", "")
}

/// The rows of a query, as CSV without its header, joined by blanks.
fn rows(sandbox: &Sandbox, query: &str) -> String {
    let printed = sandbox.run(&["--format", "csv", "-c", query]);
    Vec::from_iter(printed.succeeded().stdout.lines().skip(1)).join(" ")
}

fn lines(ids: impl IntoIterator<Item = u64>) -> String {
    ids.into_iter().map(|id| format!("{{\"id\": {id}}}\n")).collect()
}

fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut zipped = GzEncoder::new(Vec::new(), Compression::fast());
    zipped.write_all(bytes.as_ref()).unwrap();
    zipped.finish().unwrap()
}

/// The file that `COPY` makes of a query.
fn file_of(sandbox: &Sandbox, query: &str, name: &str) -> Vec<u8> {
    sandbox.query(&format!("COPY ({query}) TO '{name}'"));
    std::fs::read(sandbox.path(name)).unwrap()
}
