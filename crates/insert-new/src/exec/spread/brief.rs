//! A resolved statement, as a worker is told it. It holds no credentials.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::execution::TaskContext;
use datafusion::physical_plan::PhysicalExpr;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::protocol::{Blob, garbled};
use super::{Cluster, UnpackExpression};
use crate::Result;
use crate::delta::{Expression, Lake, PortableDefinition, PortableSnapshot, Snapshot};
use crate::error::invalid;
use crate::exec::{Conformer, Feed, Load};
use crate::policy::Policy;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Brief {
    pub load: PortableLoad,
    pub run: String,
    /// The number in the name of this worker's first file.
    pub first_file: u64,
    pub workers: usize,
    /// Whether it stores the rejected rows of another statement, which holds most of the memory.
    pub is_nested: bool,
    /// The statement whose shard has the unreadable rows, if the query has run before.
    pub follows: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct PortableLoad {
    url: String,
    base: Option<PortableSnapshot>,
    definition: PortableDefinition,
    keys: Vec<usize>,
    compared: Vec<usize>,
    policy: Vec<(String, String)>,
    source: Blob,
    filled_by: Vec<Option<usize>>,
    generated: Vec<(usize, Expression, Blob)>,
    checks: Vec<(Expression, Blob)>,
    sequence: Vec<Blob>,
    zone: Option<String>,
}

impl PortableLoad {
    /// `base` is defined as the load's own, and may be newer.
    pub fn of(load: &Load, base: Option<&Snapshot>, cluster: &dyn Cluster) -> Result<Self> {
        let feed = &load.conformer.feed;
        let pack = |name: &str, expression: &Arc<dyn PhysicalExpr>| {
            cluster.pack_expression(expression).map(Blob).ok_or_else(|| {
                invalid!("workers cannot evaluate {name}, since they have only DataFusion's own functions")
            })
        };
        let generated = feed
            .generated
            .iter()
            .map(|(at, rule, expr)| pack(&rule.name, expr).map(|expr| (*at, rule.clone(), expr)));
        let checks =
            feed.checks.iter().map(|(rule, expr)| pack(&rule.name, expr).map(|expr| (rule.clone(), expr)));
        Ok(Self {
            url: load.table.url.to_string(),
            base: base.map(PortableSnapshot::without_files),
            definition: PortableDefinition::of(&load.definition),
            keys: load.keys.clone(),
            compared: load.compared.clone(),
            policy: load.policy.entries().map(|(name, value)| (name.to_owned(), value)).collect(),
            source: Blob::of_schema(&feed.source)?,
            filled_by: feed.filled_by.clone(),
            generated: generated.try_collect()?,
            checks: checks.try_collect()?,
            sequence: feed.sequence.iter().map(|expr| pack("SEQUENCE BY", expr)).try_collect()?,
            zone: feed.zone.map(|zone| zone.to_string()),
        })
    }

    pub fn restore(self, lake: &Lake, unpack: UnpackExpression, context: &TaskContext) -> Result<Arc<Load>> {
        let table =
            lake.table(&self.url.parse().map_err(garbled)?, &BTreeMap::new(), &context.runtime_env())?;
        let definition = self.definition.restore(&table)?;
        let mut policy = Policy::default();
        self.policy.iter().try_for_each(|(name, value)| policy.set(name, value))?;
        let rows = Conformer::row_schema(&definition);
        let unpack = |expression: Blob| unpack(&expression.0, &rows, context);
        let generated =
            self.generated.into_iter().map(|(at, rule, expr)| unpack(expr).map(|expr| (at, rule, expr)));
        let feed = Feed {
            source: self.source.schema()?,
            filled_by: self.filled_by,
            generated: generated.try_collect()?,
            checks: self
                .checks
                .into_iter()
                .map(|(rule, expr)| unpack(expr).map(|expr| (rule, expr)))
                .try_collect()?,
            sequence: self.sequence.into_iter().map(unpack).try_collect()?,
            zone: self.zone.map(|zone| zone.parse()).transpose()?,
        };
        Ok(Arc::new(Load {
            base: self.base.map(|base| base.restore(&table)).transpose()?,
            conformer: Conformer::new(&definition, &self.keys, &policy, feed),
            keys: self.keys,
            compared: self.compared,
            guessed: None,
            returning: None,
            quarantine: None,
            commit_timeout: Default::default(),
            resolver: None,
            table,
            definition,
            policy,
        }))
    }
}
