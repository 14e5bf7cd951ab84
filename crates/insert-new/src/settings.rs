//! The session's `insert_new.*` settings.

use std::any::Any;
use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use datafusion::config::{ConfigEntry, ConfigExtension, ConfigOptions, ExtensionOptions};
use insert_new_common::{invalid, names};

use crate::Result;
use crate::policy::{OPTIONS, Policy};

#[derive(Debug, Clone)]
pub struct Settings {
    /// The policy options that were `SET`, already validated.
    pub policy: BTreeMap<String, String>,
    pub warehouse: Option<String>,
    /// How long a statement keeps trying to commit.
    pub commit_timeout: Duration,
    pub distribute: Distribute,
    /// How long a worker may stay silent.
    pub worker_timeout: Duration,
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
            commit_timeout: Duration::from_secs(300),
            distribute: Distribute::Auto,
            worker_timeout: Duration::from_secs(30),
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
            "worker_timeout" => {
                let timeout = humantime::parse_duration(value).ok().filter(|t| WORKER_TIMEOUTS.contains(t));
                self.worker_timeout = timeout.ok_or_else(|| {
                    invalid!("'{value}' is not a duration from 1s to 24h; set worker_timeout like '30s'")
                })?;
            }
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
        ];
        policy.chain(others).collect()
    }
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
                "commit_timeout" => "How long INSERT NEW keeps trying to commit",
                "distribute" => "When INSERT NEW runs on the workers: auto, always or never",
                "worker_timeout" => "How long a worker may stay silent before the statement fails",
                _ => "The default for the INSERT NEW option of this name",
            },
        };
        self.values().into_iter().map(entry).collect()
    }
}
