//! Finds out which writer stored a constraint, where that decides its meaning.

use std::sync::Arc;

use insert_new_common::{Error, Result};

use super::snapshot::Snapshot;
use super::table::Table;
use crate::expression::{Dialect, Doubt, doubt};
use crate::metadata::Expression;

impl Table {
    /// The dialect of one of the checks of `latest`. Where the log no longer tells, the text decides.
    pub(crate) async fn dialect_of(&self, check: &Expression, latest: &Arc<Snapshot>) -> Result<Dialect> {
        let stored =
            check.property.as_ref().and_then(|name| latest.metadata.configuration().get_key_value(name));
        let Some((property, sql)) = stored else { return Ok(Dialect::Spark) };
        let by_text = match doubt(sql, &latest.metadata.row_schema().fields) {
            Doubt::None => return Ok(Dialect::Spark),
            Doubt::Ambiguous => Dialect::Spark,
            Doubt::UnlikeSpark => Dialect::FirstRelease,
        };
        let key = [latest.metadata.table_id(), property, sql].map(str::to_owned);
        if let Some(known) = self.dialects.lock().get(&key) {
            return Ok(*known);
        }
        let dialect = match self.engine_that_set(property, sql, latest).await? {
            Some(engine) if engine.starts_with("insert-new/") => Dialect::FirstRelease,
            Some(engine) if engine.contains("Spark") || engine.contains("Databricks") => Dialect::Spark,
            _ => by_text,
        };
        self.dialects.lock().insert(key, dialect);
        Ok(dialect)
    }

    /// Searches outward from version 0, since most constraints are added soon after the table is made.
    async fn engine_that_set(
        &self,
        property: &str,
        value: &str,
        latest: &Arc<Snapshot>,
    ) -> Result<Option<String>> {
        let (mut low, mut high) = (0, latest.version);
        while low < high {
            let version = (2 * low).min(low.midpoint(high));
            match self.snapshot_at(version, latest).await {
                Ok(then) if then.metadata.configuration().get(property).is_some_and(|then| then == value) => {
                    high = version
                }
                Ok(_) => low = version + 1,
                // That part of the log has been cleaned up.
                Err(
                    Error::InvalidStatement { .. }
                    | Error::DamagedTable { .. }
                    | Error::UnsupportedFeature { .. },
                ) => {
                    return Ok(None);
                }
                Err(error) => return Err(error),
            }
        }
        let actions = self.read_entry(low).await?.map(|(actions, _)| actions).unwrap_or_default();
        let sets_it = actions.iter().any(|action| action.meta_data.is_some());
        let info = actions.iter().find_map(|action| action.commit_info.as_deref()).filter(|_| sets_it);
        Ok(info.and_then(|info| info["engineInfo"].as_str()).map(str::to_owned))
    }
}
