//! The one resolver: from a request and a version of its target to a [`Load`].

mod plain;

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::{Arc, OnceLock};

use arrow::datatypes::{Field, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::common::Column;
use datafusion::execution::SessionState;
use datafusion::logical_expr::Expr;

use itertools::Itertools;

pub(crate) use self::plain::{check_properties, new_definition, plain_load};
use super::expressions::RowExpressions;
use super::target::target_table;
use super::{Request, Target, columns, guesses, shape};
use crate::delta::{Definition, Expression, Snapshot, Table};
use crate::error::invalid;
use crate::exec::{
    Conformer, Feed, Load, QUARANTINE_KEYS, Replan, Returning, quarantine_schema, session_zone,
};
use crate::policy::Policy;
use crate::settings::Settings;
use crate::{Conflicts, Duplicates, Error, Result, names};

#[derive(Clone)]
pub(super) struct Resolver {
    request: Request,
    table: Arc<Table>,
    state: Arc<SessionState>,
    settings: Settings,
    /// The query's columns, and whether each has a name of its own.
    pub source: SchemaRef,
    named: Vec<bool>,
    /// Fixed by the first resolution, since the statement's result cannot change its shape later.
    returning: OnceLock<(Vec<Expr>, SchemaRef)>,
    is_quarantine: bool,
}

impl Resolver {
    pub async fn new(
        state: Arc<SessionState>,
        request: Request,
        source: SchemaRef,
        named: Vec<bool>,
    ) -> Result<Self> {
        let (table, settings) =
            (target_table(&state, &request.target).await?, Settings::of(state.config_options()));
        Ok(Self {
            request,
            table,
            state,
            settings,
            source,
            named,
            returning: OnceLock::new(),
            is_quarantine: false,
        })
    }

    pub fn with_source(&self, source: SchemaRef) -> Self {
        Self { source, ..self.clone() }
    }

    /// Resolves against the target's latest version.
    pub async fn open(self: Arc<Self>) -> Result<Arc<Load>> {
        let base = self.table.open().await?;
        self.replan(base).await
    }

    fn policy(&self, existing: Option<&Arc<Definition>>) -> Result<Policy> {
        let (request, none) = (&self.request, HashMap::new());
        let properties = existing.map_or(&none, |definition| definition.configuration());
        let policy = Policy::settle(properties, &request.options, &self.settings.policy)?;
        match (
            matches!(policy.duplicates, Duplicates::First | Duplicates::Last),
            request.sequence_by.is_empty(),
        ) {
            (true, true) => Err(invalid!(
                "duplicates = '{}' needs an order; add SEQUENCE BY, or use 'any'",
                policy.duplicates
            )),
            (false, false) => Err(invalid!(
                "SEQUENCE BY has no effect under duplicates = '{}'; add OPTIONS (duplicates = 'first') or 'last'",
                policy.duplicates
            )),
            _ if policy.dry_run && !request.returning.is_empty() => Err(invalid!(
                "RETURNING gives committed rows, and a dry run commits none; leave one of them out"
            )),
            _ if policy.quarantines() && self.is_quarantine => {
                Err(invalid!("it cannot have a quarantine of its own"))
            }
            _ => Ok(policy),
        }
    }

    fn feed(
        &self,
        definition: &Definition,
        source: Schema,
        expressions: &RowExpressions<'_>,
    ) -> Result<Feed> {
        let stored = |rule: &Expression| {
            expressions.stored(&rule.sql).map_err(|error| {
                let cause = error.to_string();
                let cause = cause.lines().next().unwrap_or_default();
                self.table.unsupported(format!("an expression in its {} ({}: {cause})", rule.name, rule.sql))
            })
        };
        let generated =
            (0..definition.columns.len()).filter_map(|column| Some((column, definition.generation(column)?)));
        let sequence =
            expressions.clause("SEQUENCE BY", &self.request.sequence_by, self.request.params.as_ref())?;
        let filled_by = columns::fill(definition, &source)?;
        let has_values = |column: &&Column| {
            names::position(definition.names(), &column.name)
                .is_none_or(|at| filled_by[at].is_some() || definition.generation(at).is_some())
        };
        if let Some(constant) =
            sequence.iter().find(|expr| !expr.is_volatile() && !expr.column_refs().iter().any(has_values))
        {
            return Err(invalid!(
                "SEQUENCE BY {} is the same for every row; name a column that the query supplies",
                constant.human_display()
            ));
        }
        Ok(Feed {
            filled_by,
            source: Arc::new(source),
            generated: generated
                .map(|(column, rule)| stored(&rule).map(|expr| (column, rule, expr)))
                .try_collect()?,
            checks: definition
                .checks()
                .into_iter()
                .map(|rule| stored(&rule).map(|expr| (rule, expr)))
                .try_collect()?,
            sequence: sequence.into_iter().map(|expr| expressions.physical(expr)).try_collect()?,
            zone: session_zone(self.state.config_options())?,
        })
    }

    /// The notice for the columns that guessed types would create.
    fn guessed(&self, source: &Schema, existing: Option<&Arc<Definition>>) -> Result<Option<String>> {
        let all = &self.request.guesses;
        if let Some(column) = existing.and_then(|existing| guesses::overruled(all, source, existing)) {
            let change = format!("another writer made {column} a text column, so the file must be read anew");
            return Err(self.table.changed(change, None));
        }
        let exists =
            |name| existing.is_some_and(|existing| names::position(existing.names(), name).is_some());
        guesses::notice(all.iter().filter(|guess| !exists(source.field(guess.column).name())), source)
    }

    fn returning(
        &self,
        definition: &Definition,
        expressions: &RowExpressions<'_>,
    ) -> Result<Option<Returning>> {
        if self.request.returning.is_empty() {
            return Ok(None);
        }
        let logical = match self.returning.get() {
            Some((logical, _)) => logical.clone(),
            None => expressions.clause("RETURNING", &self.request.returning, self.request.params.as_ref())?,
        };
        let physical: Vec<_> = logical.iter().map(|expr| expressions.physical(expr.clone())).try_collect()?;
        let rows = Conformer::row_schema(definition);
        let types: Vec<_> = physical.iter().map(|expr| expr.data_type(&rows)).try_collect()?;
        let names = logical.iter().map(|expr| expr.schema_name().to_string()).collect_vec();
        if let Some(twice) = names.iter().duplicates().next() {
            return Err(invalid!("RETURNING gives {twice} twice; rename one with AS"));
        }
        let fields = names.into_iter().zip(types).map(|(name, data_type)| Field::new(name, data_type, true));
        let (_, schema) =
            self.returning.get_or_init(|| (logical, Arc::new(Schema::new(fields.collect_vec()))));
        Ok(Some(Returning { expressions: physical, schema: Arc::clone(schema) }))
    }

    async fn quarantine(&self, policy: &Policy) -> Result<Option<Arc<Load>>> {
        let Some(name) = policy.quarantine_table.as_deref().filter(|_| policy.quarantines()) else {
            return Ok(None);
        };
        let request =
            Request { keys: QUARANTINE_KEYS.map(str::to_owned).into(), ..Request::new(Target::parse(name)) };
        let (schema, state) = (quarantine_schema(), Arc::clone(&self.state));
        let resolve = async {
            let mut resolver =
                Self::new(state, request, Arc::clone(&schema), vec![true; schema.fields.len()]).await?;
            let (ours, theirs) = (self.table.url.as_str(), resolver.table.url.as_str());
            // A VACUUM of the outer table would take the inner one's files.
            if ours.starts_with(theirs) || theirs.starts_with(ours) {
                return Err(invalid!(
                    "it is the target, or one lies inside the other; choose a folder beside the target"
                ));
            }
            resolver.settings.policy = BTreeMap::new();
            resolver.is_quarantine = true;
            let base = resolver.table.open().await?;
            let lacks = |name: &&String| {
                base.as_ref().is_some_and(|base| names::position(base.definition.names(), name).is_none())
            };
            let lacking = schema.fields.iter().map(|field| field.name()).filter(lacks).join(", ");
            if !lacking.is_empty() {
                return Err(invalid!(
                    "it lacks the columns {lacking}; name a new folder, and the table is created there"
                ));
            }
            Arc::new(resolver).replan(base).await
        };
        resolve.await.map(Some).map_err(|error| match error {
            Error::InvalidStatement { message: problem, .. } => {
                invalid!("'{name}' cannot be the quarantine table: {problem}")
            }
            Error::InvalidTarget { message: problem, .. } => {
                Error::invalid_target(format!("quarantine_table: {problem}"))
            }
            other => other,
        })
    }
}

#[async_trait]
impl Replan for Resolver {
    async fn replan(self: Arc<Self>, base: Option<Arc<Snapshot>>) -> Result<Arc<Load>> {
        let (request, existing) = (&self.request, base.as_ref().map(|base| &base.definition));
        let policy = self.policy(existing)?;
        let existing_names = existing.iter().flat_map(|definition| definition.names()).collect_vec();
        let destinations = columns::destinations(request, &self.source, &self.named, &existing_names)?;
        let renamed = self
            .source
            .fields
            .iter()
            .zip(destinations)
            .map(|(field, name)| Field::clone(field).with_name(name));
        let source = Schema::new(renamed.collect_vec());
        let definition = shape::definition(request, &self.table, existing, &source, policy.schema_evolution)?;

        let guessed = self.guessed(&source, existing)?;

        let expressions = RowExpressions::new(&self.state, &definition)?;
        let feed = self.feed(&definition, source, &expressions)?;
        let keys = columns::keys(request, &definition, &feed.filled_by)?;
        let compared = columns::compared(request, &definition, &policy, (&keys, &feed.filled_by))?;
        let read = keys.iter().chain(compared.iter().filter(|_| policy.conflicts != Conflicts::Skip));
        definition.require_comparable(&self.table, read)?;
        Ok(Arc::new(Load {
            table: Arc::clone(&self.table),
            compared,
            guessed,
            conformer: Conformer::new(&definition, &keys, &policy, feed),
            returning: self.returning(&definition, &expressions)?,
            quarantine: self.quarantine(&policy).await?,
            commit_timeout: self.settings.commit_timeout,
            resolver: Some(Arc::clone(&self) as _),
            base,
            definition,
            keys,
            policy,
        }))
    }
}

impl fmt::Debug for Resolver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Resolver").field("request", &self.request).finish_non_exhaustive()
    }
}
