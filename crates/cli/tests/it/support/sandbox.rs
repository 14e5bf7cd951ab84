//! A scratch folder and a clean environment for the command.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Finished, Process};

pub const COMMAND: &str = env!("CARGO_BIN_EXE_insert-new");
const TURN: &str = "t/_delta_log/_insert_new_turn";

/// The command's working folder and home. Its spill files go to `tmp` inside it.
pub struct Sandbox {
    folder: TempDir,
    pub environment: BTreeMap<String, String>,
}

impl Sandbox {
    pub fn new() -> Self {
        let sandbox = Self { folder: TempDir::new().unwrap(), environment: BTreeMap::new() };
        fs::create_dir(sandbox.path("tmp")).unwrap();
        sandbox
    }

    /// With links resolved, as the command prints paths.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().canonicalize().unwrap().join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    /// Every file below `folder`, relative to it and sorted.
    pub fn files(&self, folder: &str) -> Vec<String> {
        // A running command may remove a folder while it is read.
        fn below(path: &Path) -> Vec<PathBuf> {
            match fs::read_dir(path) {
                Ok(entries) => entries.flatten().flat_map(|entry| below(&entry.path())).collect(),
                Err(_) => Vec::from_iter(path.is_file().then(|| path.to_owned())),
            }
        }
        let root = self.path(folder);
        let relative = |file: &PathBuf| file.strip_prefix(&root).unwrap().display().to_string();
        let mut files: Vec<_> = below(&root).iter().map(relative).collect();
        files.sort();
        files
    }

    /// `program`, with none of the user's history, credentials or proxies in reach.
    pub fn program(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(self.path(""))
            .env_clear()
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
            .envs([("HOME", self.path("")), ("TMPDIR", self.path("tmp"))])
            .env("AWS_EC2_METADATA_DISABLED", "true")
            .envs(&self.environment);
        command
    }

    pub fn start(&self, arguments: &[&str]) -> Process {
        Process::start(self.program(COMMAND).args(arguments))
    }

    /// Keeps loads from committing to `./t`, since another writer seems to have claimed the next turn.
    pub fn hold(&self) {
        self.write(TURN, r#"{"run": "another", "expiresAt": 9999999999999}"#);
    }

    pub fn release(&self) {
        fs::remove_file(self.path(TURN)).unwrap();
    }

    /// How many Parquet files `./t` has, staged or committed.
    pub fn data_files(&self) -> usize {
        self.files("t").iter().filter(|file| file.ends_with(".parquet")).count()
    }

    /// Starts `sql`, and returns once it has staged a file in `./t` that it cannot commit yet.
    pub fn start_held(&self, sql: &str) -> Process {
        let before = self.data_files();
        self.hold();
        let mut process = self.start(&["--format", "ndjson", "-c", sql]);
        process.run_until("a staged file", |_| self.data_files() > before);
        process
    }

    #[track_caller]
    pub fn run(&self, arguments: &[&str]) -> Finished {
        self.start(arguments).finish()
    }

    #[track_caller]
    pub fn sql(&self, statements: &str) -> Finished {
        self.run(&["--format", "ndjson", "-c", statements])
    }

    /// The rows of statements that must succeed.
    #[track_caller]
    pub fn query(&self, statements: &str) -> Vec<Value> {
        self.sql(statements).succeeded().rows()
    }

    /// Asserts that `table` holds each of the keys `1..=count` once, and nothing else.
    #[track_caller]
    pub fn assert_keys(&self, table: &str, count: u64) {
        let summary = "count(*) AS n, count(DISTINCT id) AS keys, min(id) AS low, max(id) AS high";
        assert_eq!(
            self.query(&format!("SELECT {summary} FROM {table}")),
            [json!({"n": count, "keys": count, "low": 1, "high": count})]
        );
    }
}
