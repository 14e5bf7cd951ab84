//! Resolves a request against a version of its target, giving a [`ResolvedInsert`].

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::{Arc, OnceLock};

use arrow::datatypes::{Field, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::execution::SessionState;
use datafusion::logical_expr::Expr;
use insert_new_common::{Notices, invalid, names};
use insert_new_delta::expression::RowExpressions;
use insert_new_delta::log::{Snapshot, Table};
use insert_new_delta::metadata::TableMetadata;
use insert_new_delta::write::{ConformSpec, Conformer, name_columns};
use itertools::Itertools;
use url::Position;

use super::clauses::{
    clause_expressions, compared_columns, requested_keys, required_columns, resulting_metadata, sequence_by,
};
use super::guesses::{guess_notice, overruled};
use super::request::Request;
use crate::physical::{QUARANTINE_KEYS, RUN_COLUMNS, quarantine_schema};
use crate::policy::{Conflicts, Duplicates, KEYS_PROPERTY, Policy, SchemaEvolution};
use crate::resolved::{Resolve, ResolvedInsert, Returning};
use crate::settings::Settings;
use crate::source_files::own_columns;
use crate::target::{Target, target_table};
use crate::{Error, Result};

#[derive(Clone)]
pub(crate) struct Resolver {
    pub request: Request,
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
        let table = target_table(&state, &request.target).await?;
        Ok(Self::of_table(state, request, table, source, named))
    }

    pub fn of_table(
        state: Arc<SessionState>,
        request: Request,
        table: Arc<Table>,
        source: SchemaRef,
        named: Vec<bool>,
    ) -> Self {
        let settings = Settings::of(state.config_options());
        Self {
            request,
            table,
            state,
            settings,
            source,
            named,
            returning: OnceLock::new(),
            is_quarantine: false,
        }
    }

    pub fn with_source(&self, source: SchemaRef) -> Self {
        Self { source, ..self.clone() }
    }

    /// Resolves against the target's latest version.
    pub async fn open(self: Arc<Self>) -> Result<Arc<ResolvedInsert>> {
        let base = self.table.open_in(self.state.as_ref()).await?;
        self.resolve(base).await
    }

    fn policy(&self, existing: Option<&Arc<TableMetadata>>) -> Result<Policy> {
        let request = &self.request;
        let none = HashMap::new();
        let properties = existing.map_or(&none, |metadata| metadata.configuration());
        let mut policy = Policy::settle(properties, &request.options, &self.settings.policy)?;
        let is_tables_rule =
            policy.property_of("duplicates").is_some() && policy.duplicates != Duplicates::Preserve;
        if request.is_on_conflict && !is_tables_rule {
            policy.duplicates = Duplicates::Any;
        }
        if self.is_quarantine {
            // A quarantine table of an earlier release gains the columns that it lacks.
            policy.schema_evolution = SchemaEvolution::Additive;
        }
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

    /// The notice for the columns that guessed types would create.
    fn guessed(&self, source: &Schema, existing: Option<&Arc<TableMetadata>>) -> Result<Option<String>> {
        let all = &self.request.guesses;
        if let Some(column) = existing.and_then(|existing| overruled(all, source, existing)) {
            let change = format!("another writer made {column} a text column, so the file must be read anew");
            return Err(self.table.changed(change, None));
        }
        let exists =
            |name| existing.is_some_and(|existing| names::position(existing.names(), name).is_some());
        guess_notice(all.iter().filter(|guess| !exists(source.field(guess.column).name())), source)
    }

    fn returning(
        &self,
        metadata: &TableMetadata,
        expressions: &RowExpressions<'_>,
    ) -> Result<Option<Returning>> {
        if self.request.returning.is_empty() {
            return Ok(None);
        }
        let logical = match self.returning.get() {
            Some((logical, _)) => logical.clone(),
            None => clause_expressions(
                "RETURNING",
                &self.request.returning,
                self.request.params.as_ref(),
                expressions,
            )?,
        };
        let physical: Vec<_> = logical.iter().map(|expr| expressions.physical(expr.clone())).try_collect()?;
        let rows = metadata.row_schema();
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

    async fn quarantine(&self, policy: &Policy) -> Result<Option<Arc<ResolvedInsert>>> {
        let Some(name) = policy.quarantine_table.as_deref().filter(|_| policy.quarantines()) else {
            return Ok(None);
        };
        let mut target = Target::parse(name);
        // A quarantine in the target's bucket needs the same credentials.
        if name.starts_with(&format!("{}/", &self.table.url[..Position::BeforePath])) {
            target.storage_options.clone_from(&self.request.target.storage_options);
        }
        let request = Request { keys: QUARANTINE_KEYS.map(str::to_owned).into(), ..Request::new(target) };
        let schema = quarantine_schema();
        let state = Arc::clone(&self.state);
        let resolve = async {
            let mut resolver =
                Self::new(state, request, Arc::clone(&schema), vec![true; schema.fields.len()]).await?;
            let ours = self.table.url.as_str();
            let theirs = resolver.table.url.as_str();
            // A VACUUM of the outer table would take the inner one's files.
            if ours.starts_with(theirs) || theirs.starts_with(ours) {
                return Err(invalid!(
                    "it is the target, or one lies inside the other; choose a folder beside the target"
                ));
            }
            resolver.settings.policy = BTreeMap::new();
            resolver.is_quarantine = true;
            let base = resolver.table.open().await?;
            // The first release had the reason among its keys, which the table may pin.
            if let Some(pinned) = base.as_ref().and_then(|base| base.metadata.property(KEYS_PROPERTY))
                && names::split(pinned).iter().sorted().eq(["occurrence", "reason", "row_hash", "target"])
            {
                resolver.request.keys = names::split(pinned);
            }
            let lacks = |name: &&String| {
                !RUN_COLUMNS.contains(&name.as_str())
                    && base
                        .as_ref()
                        .is_some_and(|base| names::position(base.metadata.names(), name).is_none())
            };
            let lacking = schema.fields.iter().map(|field| field.name()).filter(lacks).join(", ");
            if !lacking.is_empty() {
                return Err(invalid!(
                    "it lacks the columns {lacking}; name a new folder, and the table is created there"
                ));
            }
            Arc::new(resolver).resolve(base).await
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
impl Resolve for Resolver {
    async fn resolve(self: Arc<Self>, base: Option<Arc<Snapshot>>) -> Result<Arc<ResolvedInsert>> {
        let request = &self.request;
        let existing = base.as_ref().map(|base| &base.metadata);
        if let (Some(prepared_for), Some(existing)) = (&request.prepared_for, existing)
            && !existing.has_definition_of(prepared_for)
        {
            return Err(self.table.changed(existing.changes_since(prepared_for), None));
        }
        let policy = self.policy(existing)?;
        let (own, origins) = self.source.fields.split_at(own_columns(&self.source.fields));
        let own = Schema::new(own.to_vec());
        let source = name_columns(&own, request.columns.as_deref(), &self.named, existing.map(Arc::as_ref))?;
        let metadata = resulting_metadata(request, &self.table, existing, &source, policy.schema_evolution)?;
        let guessed = self.guessed(&source, existing)?;

        let expressions = RowExpressions::new(&self.state, metadata.row_schema())?;
        let mut spec =
            ConformSpec::new(&self.state, &self.table, base.as_ref(), &metadata, source, "INSERT NEW")
                .await?;
        spec.source = Arc::new(Schema::new([&spec.source.fields[..], origins].concat()));
        spec.sequence = sequence_by(request, &metadata, &spec, &expressions)?;
        let keys = requested_keys(request, &metadata, &spec)?;
        let compared = compared_columns(request, &metadata, &policy, &keys, &spec)?;
        spec.required = required_columns(request, &metadata, &policy, &keys, &spec)?;
        spec.exact.clone_from(&keys);
        spec.ranks_descending = policy.duplicates == Duplicates::Last;

        let read = keys.iter().chain(compared.iter().filter(|_| policy.conflicts != Conflicts::Skip));
        metadata.require_comparable(&self.table, read)?;
        Ok(Arc::new(ResolvedInsert {
            table: Arc::clone(&self.table),
            compared,
            guessed,
            conformer: Conformer::new(&metadata, spec),
            returning: self.returning(&metadata, &expressions)?,
            quarantine: self.quarantine(&policy).await?,
            files: request.files.clone(),
            commit_timeout: self.settings.commit_timeout,
            notices: Notices::of(self.state.config()),
            resolver: Some(Arc::clone(&self) as _),
            base,
            metadata,
            keys,
            policy,
        }))
    }

    fn state(&self) -> &SessionState {
        &self.state
    }
}

impl fmt::Debug for Resolver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Resolver").field("request", &self.request).finish_non_exhaustive()
    }
}
