//! What a task must know besides its plan. It travels in a header.

use std::time::Duration;

use datafusion::common::exec_datafusion_err;
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion_insert_new::settings::Settings;
use http::{HeaderMap, HeaderName, HeaderValue};

const HEADER: HeaderName = HeaderName::from_static("x-insert-new-task");
/// The groups of settings that bear on running a plan.
const SHARED: [&str; 3] = ["datafusion.execution.", "datafusion.format.", "datafusion.optimizer."];
/// Not sent, since they depend on each machine's cores.
const OWN: [&str; 2] =
    ["datafusion.execution.target_partitions", "datafusion.execution.planning_concurrency"];

#[derive(Debug, Clone)]
pub struct TaskSettings {
    pub statement: String,
    /// How long a peer may stay silent.
    pub timeout: Duration,
    /// How long the task may make no progress.
    pub task_timeout: Duration,
    /// The session's settings that differ from DataFusion's defaults.
    changed: Vec<(String, String)>,
}

impl TaskSettings {
    pub fn new(statement: &str, timeout: Duration, session: &ConfigOptions) -> Self {
        let defaults = ConfigOptions::new().entries();
        let is_shared = |key: &str| SHARED.iter().any(|group| key.starts_with(group)) && !OWN.contains(&key);
        let changed =
            session.entries().into_iter().filter(|entry| is_shared(&entry.key) && !defaults.contains(entry));
        let changed = changed.filter_map(|entry| Some((entry.key, entry.value?))).collect();
        let task_timeout = Settings::of(session).task_timeout;
        Self { statement: statement.to_owned(), timeout, task_timeout, changed }
    }

    /// Settings apply in order, so this overrules the session's.
    pub fn set_batch_size(&mut self, rows: usize) {
        self.changed.push(("datafusion.execution.batch_size".into(), rows.to_string()));
    }

    pub fn apply(&self, options: &mut ConfigOptions) -> Result<()> {
        self.changed.iter().try_for_each(|(key, value)| options.set(key, value))
    }

    pub fn to_headers(&self) -> Result<HeaderMap> {
        let json =
            serde_json::json!([self.statement, self.timeout, self.task_timeout, self.changed]).to_string();
        let value = HeaderValue::from_bytes(json.replace('\x7f', "\\u007f").as_bytes())
            .map_err(|_| exec_datafusion_err!("a setting cannot be sent to workers"))?;
        Ok(HeaderMap::from_iter([(HEADER, value)]))
    }

    pub fn from_headers(headers: &HeaderMap) -> Result<Self> {
        let sent = headers.get(HEADER).and_then(|value| serde_json::from_slice(value.as_bytes()).ok());
        let (statement, timeout, task_timeout, changed) =
            sent.ok_or_else(|| exec_datafusion_err!("this is no task of INSERT NEW"))?;
        Ok(Self { statement, timeout, task_timeout, changed })
    }
}
