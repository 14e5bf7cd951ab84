//! A resolved statement, as it is sent to workers. It holds no credentials.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::execution::TaskContext;
use datafusion::physical_plan::PhysicalExpr;
use datafusion_insert_new::Result;
use datafusion_insert_new::policy::Policy;
use datafusion_insert_new::resolved::ResolvedInsert;
use insert_new_common::{Notices, invalid};
use insert_new_delta::expression::{Context, Dialect};
use insert_new_delta::log::{PortableMetadata, PortableSnapshot, Snapshot, TableCache};
use insert_new_delta::metadata::Expression;
use insert_new_delta::write::{ConformSpec, Conformer, Planned};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::blob::{Blob, invalid_message};
use super::expressions::{pack_expression, unpack_expression};

#[derive(Clone, Serialize, Deserialize)]
pub struct ShardSpec {
    pub insert: PortableInsert,
    pub run: String,
    /// The number in the name of this worker's first file.
    pub first_file: u64,
    pub workers: usize,
    /// Whether it stores the rejected rows of another statement, which holds most of the memory.
    pub is_nested: bool,
    /// If the query has run before, the statement whose shard has its malformed rows.
    pub follows: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct PortableInsert {
    url: String,
    base: Option<PortableSnapshot>,
    metadata: PortableMetadata,
    keys: Vec<usize>,
    compared: Vec<usize>,
    policy: Vec<(String, String)>,
    source: Blob,
    filled_by: Vec<Option<usize>>,
    /// A worker plans Spark SQL by itself. Any other check comes with its plan.
    checks: Vec<(Expression, Option<Blob>)>,
    sequence: Vec<Blob>,
    zone: Option<String>,
    now: Option<i64>,
    required: Vec<(usize, String)>,
    ranks_descending: bool,
}

impl PortableInsert {
    /// `base` has the same metadata as `insert.base`, and may be a newer version.
    pub fn of(insert: &ResolvedInsert, base: Option<&Snapshot>) -> Result<Self> {
        let spec = &insert.conformer.spec;
        let pack = |name: &str, expression: &Arc<dyn PhysicalExpr>| {
            pack_expression(expression).map(Blob).ok_or_else(|| {
                invalid!("workers cannot evaluate {name}, since they have only DataFusion's own functions")
            })
        };
        let checks = spec.checks.iter().map(|Planned { stored, dialect, expr }| {
            let plan = (*dialect != Dialect::Spark).then(|| pack(&stored.name, expr));
            plan.transpose().map(|plan| (stored.clone(), plan))
        });
        Ok(Self {
            url: insert.table.url.to_string(),
            base: base.map(PortableSnapshot::without_files),
            metadata: PortableMetadata::of(&insert.metadata),
            keys: insert.keys.clone(),
            compared: insert.compared.clone(),
            policy: insert.policy.entries().map(|(name, value)| (name.to_owned(), value)).collect(),
            source: Blob::of_schema(&spec.source)?,
            filled_by: spec.filled_by.clone(),
            checks: checks.try_collect()?,
            sequence: spec.sequence.iter().map(|expr| pack("SEQUENCE BY", expr)).try_collect()?,
            zone: spec.context.zone.map(|zone| zone.to_string()),
            now: spec.context.now,
            required: spec.required.clone(),
            ranks_descending: spec.ranks_descending,
        })
    }

    pub fn restore(self, tables: &TableCache, context: &TaskContext) -> Result<Arc<ResolvedInsert>> {
        let table = tables.table(
            &self.url.parse().map_err(invalid_message)?,
            &BTreeMap::new(),
            &context.runtime_env(),
        )?;
        let metadata = self.metadata.restore(&table)?;
        let mut policy = Policy::default();
        self.policy.iter().try_for_each(|(name, value)| policy.set(name, value))?;
        let rows = metadata.row_schema();
        let unpack = |expression: Blob| unpack_expression(&expression.0, &rows, context);
        let session = Context { zone: self.zone.map(|zone| zone.parse()).transpose()?, now: self.now };
        let check = |(stored, plan)| match plan {
            Some(plan) => Ok(Planned { stored, dialect: Dialect::FirstRelease, expr: unpack(plan)? }),
            None => Planned::check(&table, &metadata, stored, session),
        };
        let spec = ConformSpec {
            checks: self.checks.into_iter().map(check).try_collect()?,
            sequence: self.sequence.into_iter().map(unpack).try_collect()?,
            exact: self.keys.clone(),
            required: self.required,
            ranks_descending: self.ranks_descending,
            ..ConformSpec::without_checks(&table, &metadata, self.source.schema()?, self.filled_by, session)?
        };
        Ok(Arc::new(ResolvedInsert {
            base: self.base.map(|base| base.restore(&table)).transpose()?,
            conformer: Conformer::new(&metadata, spec),
            keys: self.keys,
            compared: self.compared,
            guessed: None,
            returning: None,
            quarantine: None,
            files: None,
            commit_timeout: Default::default(),
            notices: Notices::default(),
            resolver: None,
            table,
            metadata,
            policy,
        }))
    }
}
