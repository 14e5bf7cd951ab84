//! Resolves writes that have no keys, by the rules for columns and constraints that INSERT NEW keeps.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::execution::SessionState;
use itertools::Itertools;

use super::Resolver;
use crate::delta::{Definition, Snapshot, Table};
use crate::error::invalid;
use crate::exec::{Conformer, Load};
use crate::plan::expressions::RowExpressions;
use crate::plan::{Request, columns, shape};
use crate::policy::{KEYS_PROPERTY, Policy};
use crate::{Error, Result, SchemaEvolution, names};

/// A table that has `columns`, partitioned as `request` asks.
pub(crate) fn new_definition(request: &Request, table: &Table, columns: &Schema) -> Result<Arc<Definition>> {
    if let Some(twice) = columns.fields.iter().duplicates_by(|field| field.name().to_lowercase()).next() {
        return Err(invalid!("the column {} is named twice; names ignore letter case", twice.name()));
    }
    shape::definition(request, table, None, columns, SchemaEvolution::CreateOnly)
}

/// A load of `source`, whose columns `request` names, into `definition`. It follows `base`.
pub(crate) async fn plain_load(
    state: &Arc<SessionState>,
    request: Request,
    source: SchemaRef,
    (base, definition): (Option<Arc<Snapshot>>, &Arc<Definition>),
    evolution: SchemaEvolution,
) -> Result<Arc<Load>> {
    let named = vec![true; source.fields.len()];
    let resolver = Arc::new(Resolver::new(Arc::clone(state), request, source, named).await?);
    resolver.without_keys(base, definition, evolution).map_err(|error| match error {
        Error::InvalidStatement { message: problem, .. } => {
            Error::invalid_statement(problem.replace("INSERT NEW", "INSERT"))
        }
        other => other,
    })
}

impl Resolver {
    fn without_keys(
        self: Arc<Self>,
        base: Option<Arc<Snapshot>>,
        existing: &Arc<Definition>,
        evolution: SchemaEvolution,
    ) -> Result<Arc<Load>> {
        let names =
            columns::destinations(&self.request, &self.source, &self.named, &existing.names().collect_vec())?;
        let fields =
            self.source.fields.iter().zip(names).map(|(field, name)| Field::clone(field).with_name(name));
        let source = Schema::new(fields.collect_vec());
        let definition = shape::definition(&self.request, &self.table, Some(existing), &source, evolution)?;
        let feed = self.feed(&definition, source, &RowExpressions::new(&self.state, &definition)?)?;
        let policy = Policy::default();
        Ok(Arc::new(Load {
            table: Arc::clone(&self.table),
            conformer: Conformer::new(&definition, &[], &policy, feed),
            keys: Vec::new(),
            compared: Vec::new(),
            guessed: None,
            returning: None,
            quarantine: None,
            commit_timeout: self.settings.commit_timeout,
            resolver: Some(self),
            base,
            definition,
            policy,
        }))
    }
}

/// Refuses an `insertNew.*` property that every later INSERT NEW would trip over.
pub(crate) fn check_properties(definition: &Definition, set: &[(String, Option<String>)]) -> Result<()> {
    let set = set.iter().filter_map(|(name, value)| Some((name.clone(), value.clone()?))).collect();
    // A table may ask for a quarantine and leave its place to each statement.
    let session = BTreeMap::from([("quarantine_table".to_owned(), "elsewhere".to_owned())]);
    let policy = Policy::settle(&set, &[], &session)?;
    let columns = definition.names().collect_vec();
    columns::lookup("insertNew.ignore_columns", &policy.ignore_columns, &columns)?;
    let Some((_, keys)) = set.iter().find(|(name, _)| names::same(name, KEYS_PROPERTY)) else {
        return Ok(());
    };
    let keys = columns::lookup(KEYS_PROPERTY, &names::split(keys), &columns)?;
    match keys.iter().find(|&&key| definition.columns[key].data_type().is_nested()) {
        Some(&key) => {
            Err(invalid!("{KEYS_PROPERTY} names {}, and keys must be of primitive types", columns[key]))
        }
        None if keys.is_empty() => {
            Err(invalid!("{KEYS_PROPERTY} names no column; list the keys, or UNSET it"))
        }
        None => Ok(()),
    }
}
