//! The session's `insert_new.*` settings.

use std::any::Any;
use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use datafusion::config::{ConfigEntry, ConfigExtension, ConfigOptions, ExtensionOptions};
use insert_new_common::{invalid, names};
use insert_new_delta::store::DEFAULT_TIMEOUT;

use crate::Result;
use crate::policy::{OPTIONS, Policy};

#[derive(Debug, Clone)]
pub struct Settings {
    /// The policy options that were `SET`, already validated.
    pub policy: BTreeMap<String, String>,
    pub warehouse: Option<String>,
    /// How long a statement keeps trying to commit, and waits for a store's answer.
    pub commit_timeout: Duration,
    pub distribute: Distribute,
    /// How long a worker may stay silent.
    pub worker_timeout: Duration,
    /// How long a worker's task may make no progress.
    pub task_timeout: Duration,
    /// The workers that a statement goes on without. It is here because an optimiser rule sees only settings.
    pub lost_workers: Vec<String>,
}

/// When a statement runs on the session's workers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Distribute {
    Auto,
    Always,
    Never,
}

const DISTRIBUTE: [(&str, Distribute); 3] =
    [("auto", Distribute::Auto), ("always", Distribute::Always), ("never", Distribute::Never)];
const WORKER_TIMEOUTS: RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_secs(24 * 3600);

impl Default for Settings {
    fn default() -> Self {
        Self {
            policy: BTreeMap::new(),
            warehouse: None,
            commit_timeout: DEFAULT_TIMEOUT,
            distribute: Distribute::Auto,
            worker_timeout: Duration::from_secs(30),
            task_timeout: Duration::from_secs(300),
            lost_workers: Vec::new(),
        }
    }
}

impl Settings {
    pub fn of(options: &ConfigOptions) -> Self {
        options.extensions.get::<Self>().cloned().unwrap_or_default()
    }

    pub fn reset(&mut self, name: &str) -> Result<()> {
        let defaults = Self::default().values();
        let default = defaults.iter().find(|(known, _)| *known == name);
        self.assign(name, default.map_or("", |(_, value)| value))
    }

    fn assign(&mut self, name: &str, value: &str) -> Result<()> {
        match name {
            "warehouse" => self.warehouse = Some(value.to_owned()).filter(|folder| !folder.is_empty()),
            "commit_timeout" => {
                self.commit_timeout = humantime::parse_duration(value).map_err(|_| {
                    invalid!("'{value}' is not a duration; set commit_timeout like '30s' or '10min'")
                })?;
            }
            "distribute" => {
                let known = DISTRIBUTE.into_iter().find(|(known, _)| value.eq_ignore_ascii_case(known));
                (_, self.distribute) = known.ok_or_else(|| {
                    let valid = names::choices(value, DISTRIBUTE.map(|(known, _)| known));
                    invalid!("unknown value '{value}' for distribute; {valid}")
                })?;
            }
            "worker_timeout" => self.worker_timeout = worker_timeout(name, value)?,
            "task_timeout" => self.task_timeout = worker_timeout(name, value)?,
            _ if OPTIONS.contains(&name) => {
                Policy::default().set(name, value)?;
                self.policy.insert(name.to_owned(), value.to_owned());
            }
            _ => {
                let known = self.values().into_iter().map(|(name, _)| name);
                return Err(invalid!("unknown setting insert_new.{name}; {}", names::choices(name, known)));
            }
        }
        Ok(())
    }

    fn values(&self) -> Vec<(&'static str, String)> {
        let defaults = Policy::default();
        let policy = defaults
            .entries()
            .map(|(name, default)| (name, self.policy.get(name).cloned().unwrap_or(default)));
        let distribute = DISTRIBUTE.into_iter().find(|(_, choice)| *choice == self.distribute);
        let others = [
            ("warehouse", self.warehouse.clone().unwrap_or_default()),
            ("commit_timeout", humantime::format_duration(self.commit_timeout).to_string()),
            ("distribute", distribute.map(|(name, _)| name.to_owned()).unwrap_or_default()),
            ("worker_timeout", humantime::format_duration(self.worker_timeout).to_string()),
            ("task_timeout", humantime::format_duration(self.task_timeout).to_string()),
        ];
        policy.chain(others).collect()
    }
}

fn worker_timeout(name: &str, value: &str) -> Result<Duration> {
    let timeout = humantime::parse_duration(value).ok().filter(|timeout| WORKER_TIMEOUTS.contains(timeout));
    timeout.ok_or_else(|| invalid!("'{value}' is not a duration from 1s to 24h; set {name} like '30s'"))
}

impl ConfigExtension for Settings {
    const PREFIX: &'static str = "insert_new";
}

impl ExtensionOptions for Settings {
    fn as_any(&self) -> &dyn Any {
        self
    }

    fn as_any_mut(&mut self) -> &mut dyn Any {
        self
    }

    fn cloned(&self) -> Box<dyn ExtensionOptions> {
        Box::new(self.clone())
    }

    fn set(&mut self, key: &str, value: &str) -> datafusion::error::Result<()> {
        Ok(self.assign(key, value)?)
    }

    fn entries(&self) -> Vec<ConfigEntry> {
        let entry = |(name, value): (&str, String)| ConfigEntry {
            key: format!("{}.{name}", Self::PREFIX),
            value: Some(value),
            description: match name {
                "warehouse" => "The folder in which an unknown table name is looked up",
                "commit_timeout" => {
                    "How long a statement keeps trying to commit, and waits for a store's answer"
                }
                "distribute" => "When INSERT NEW runs on the workers: auto, always or never",
                "worker_timeout" => "How long a worker may stay silent before it counts as lost",
                "task_timeout" => {
                    "How long a worker's task may make no progress before the worker counts as lost"
                }
                _ => "The default for the INSERT NEW option of this name",
            },
        };
        self.values().into_iter().map(entry).collect()
    }
}
