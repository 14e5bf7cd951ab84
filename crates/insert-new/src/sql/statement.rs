//! Plans one statement of SQL. Nothing here writes.

use std::sync::{Arc, OnceLock};

use arrow::datatypes::Fields;
use datafusion::common::ParamValues;
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::{LogicalPlan, PlanType, ToStringifiedPlan};
use datafusion::sql::parser::Statement;
use futures::future::BoxFuture;
use insert_new_common::invalid;
use insert_new_delta::expression::Context;
use insert_new_delta::log::Table;
use sqlparser::ast;
use sqlparser::tokenizer::{Token, TokenWithSpan};

use super::grammar::InsertNew;
use super::sources::plan_with_sources;
use super::{defaults, guards, literals, parse, stores};
use crate::extension::{Destination, Guess};
use crate::key_columns::primary_key;
use crate::logical::{Request, UNNAMED, idle_plan, logical_plan, named_columns, require_same_order};
use crate::policy::Policy;
use crate::settings::Settings;
use crate::source_files::{NEW_FILES, SourceFiles};
use crate::target::{Target, target_table};
use crate::{Error, Result};

/// A query whose rows go into a table.
pub(super) struct Source {
    pub plan: LogicalPlan,
    /// Which of its columns have names of their own.
    pub named: Vec<bool>,
    pub guesses: Vec<Guess>,
}

/// `tokens` already have the text parameters bound. `params` fills the placeholders that are left.
pub(super) async fn plan_tokens(
    state: &SessionState,
    tokens: Vec<TokenWithSpan>,
    params: Option<ParamValues>,
) -> Result<LogicalPlan> {
    let planner = Planner::new(state, &tokens, params);
    let (statement, insert) = parse::parse(state, tokens)?;
    match insert {
        None => planner.plan_other(statement).await,
        Some(insert) => explained(state, statement, planner.plan_insert(insert).await?).await,
    }
}

/// Plans `query`, which `tokens` spell, as INSERT NEW plans its own.
pub(super) async fn plan_source(
    state: &SessionState,
    tokens: &[TokenWithSpan],
    params: Option<ParamValues>,
    query: Box<ast::Query>,
    destination: Destination,
) -> Result<Source> {
    let planner = Planner::new(state, tokens, params);
    planner.require_params()?;
    planner.plan_source(query, async { Ok(destination) }).await
}

struct Planner<'a> {
    state: &'a SessionState,
    /// Values for the placeholders that are left, if any are.
    params: Option<ParamValues>,
    unbound: Option<String>,
    /// If it names `new_files`, the values of its placeholders.
    new_files_params: Option<String>,
}

impl<'a> Planner<'a> {
    fn new(state: &'a SessionState, tokens: &[TokenWithSpan], params: Option<ParamValues>) -> Self {
        let placeholders = tokens.iter().filter_map(|token| match &token.token {
            Token::Placeholder(id) => Some(id),
            _ => None,
        });
        let bound =
            |id: &str| params.as_ref().is_some_and(|params| params.get_placeholders_with_values(id).is_ok());
        let (bound, unbound): (Vec<_>, Vec<_>) = placeholders.partition(|id| bound(id));
        let params = params.filter(|_| !bound.is_empty());
        let is_new_files = |token: &TokenWithSpan| matches!(&token.token, Token::Word(word) if word.value.eq_ignore_ascii_case(NEW_FILES));
        let value = |id: &&String| Some(params.as_ref()?.get_placeholders_with_values(id).ok()?.value);
        let new_files_params = tokens
            .iter()
            .any(is_new_files)
            .then(|| format!("{:?}", Vec::from_iter(bound.iter().filter_map(value))));
        let unbound = unbound.first().map(|id| id.to_string());
        Self { state, params, unbound, new_files_params }
    }

    async fn plan_other(&self, mut statement: Statement) -> Result<LogicalPlan> {
        stores::connect_stores(self.state, &mut statement)?;
        stores::reach_destination(self.state, &statement).await?;
        let (plan, _) = plan_with_sources(self.state.clone(), statement, None).await?;
        guards::protect_tables(self.state, &plan).await?;
        self.bind(plan)
    }

    fn bind(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        Ok(match &self.params {
            Some(params) => plan.replace_params_with_values(params)?,
            None => plan,
        })
    }

    /// The session as the query of an INSERT NEW sees it.
    fn state_for_source(&self) -> Result<SessionState> {
        let mut state = self.state.clone();
        let options = state.config_mut().options_mut();

        // With no zone set, DataFusion's now() and TIMESTAMPTZ would be stored as timestamp_ntz.
        if options.execution.time_zone.is_none() {
            options.execution.time_zone = Some("UTC".into());
            let now = state.scalar_functions().get("now");
            if let Some(now) = now.and_then(|now| now.inner().with_updated_config(state.config_options())) {
                state.register_udf(Arc::new(now))?;
            }
        }
        Ok(state)
    }

    async fn plan_insert(&self, insert: InsertNew) -> Result<LogicalPlan> {
        self.require_params()?;
        let InsertNew {
            target,
            columns,
            clauses,
            evolves_schema,
            is_on_conflict,
            is_by_position,
            query,
            returning,
        } = insert;
        let mut options = clauses.options.unwrap_or_default();
        if evolves_schema {
            match options.iter().find(|(name, _)| name.eq_ignore_ascii_case("schema_evolution")) {
                None => options.push(("schema_evolution".into(), "additive".into())),
                Some((_, value)) if value.eq_ignore_ascii_case("additive") => {}
                Some((_, value)) => {
                    return Err(invalid!(
                        "WITH SCHEMA EVOLUTION contradicts schema_evolution = '{value}'; keep one"
                    ));
                }
            }
        }
        let mut request = Request {
            target: Target::of_sql(self.state, &target)?,
            keys: clauses.keys.unwrap_or_default(),
            partitioned_by: clauses.partitioned_by,
            sequence_by: clauses.sequence_by.unwrap_or_default(),
            params: self.params.clone(),
            is_on_conflict,
            columns,
            options,
            returning,
            guesses: Vec::new(),
            files: None,
            prepared_for: None,
        };
        let table = target_table(self.state, &request.target).await?;
        let mut filled_in_order = Fields::empty();
        if is_on_conflict {
            let base = table.open_in(self.state).await?.ok_or_else(|| {
                Error::invalid_target(format!(
                    "there is no Delta table at '{table}'; check the path, or create it with CREATE TABLE or INSERT NEW"
                ))
            })?;
            if is_by_position {
                filled_in_order = base.metadata.columns.clone();
                request.columns = Some(base.metadata.names().cloned().collect());
            }
        }
        let written = self.new_files_params.clone().map(|params| (query.clone(), params));
        let files = OnceLock::new();
        let destination = async {
            let destination = self.destination(&request, &table, written).await?;
            files.get_or_init(|| destination.files.clone());
            Ok(destination)
        };
        let Source { plan, named, guesses } = self.plan_source(query, destination).await?;
        request.files = files.into_inner().flatten();
        if request.files.as_ref().is_some_and(|files| files.is_idle()) {
            return idle_plan(self.state, request).await;
        }
        if is_by_position {
            require_same_order(&plan, &named, &filled_in_order, "")?;
        }
        request.guesses = guesses;
        logical_plan(self.state, request, plan, named).await
    }

    async fn destination(
        &self,
        request: &Request,
        table: &Arc<Table>,
        written: Option<(Box<ast::Query>, String)>,
    ) -> Result<Destination> {
        let base = table.open_in(self.state).await?;
        let metadata = base.as_ref().map(|base| Arc::clone(&base.metadata));
        let mut keys = request.keys.clone();
        if let Some(metadata) = metadata.as_ref().filter(|_| keys.is_empty()) {
            keys = primary_key(metadata)?.iter().map(|&key| metadata.columns[key].name().clone()).collect();
        }
        let properties =
            metadata.as_ref().map(|metadata| metadata.configuration().clone()).unwrap_or_default();
        let policy =
            Policy::settle(&properties, &request.options, &Settings::of(self.state.config_options()).policy)?;
        Ok(Destination {
            columns: metadata.map(|metadata| metadata.columns.clone()).unwrap_or_default(),
            listed: request.columns.clone(),
            keys,
            files: Some(SourceFiles::new(table, base, policy, written)),
        })
    }

    fn require_params(&self) -> Result<()> {
        let Some(id) = &self.unbound else { return Ok(()) };
        Err(super::params::missing(id))
    }

    /// `destination` is looked up only if the query reads files of text, or asks for a default.
    async fn plan_source(
        &self,
        mut query: Box<ast::Query>,
        destination: impl Future<Output = Result<Destination>> + Send,
    ) -> Result<Source> {
        let mut destination: BoxFuture<'_, _> = Box::pin(destination);
        let defaults = defaults::default_cells(&mut query);
        if !defaults.is_empty() {
            let known = destination.await?;
            defaults::fill_defaults(defaults, &known, Context::of(self.state)?)?;
            destination = Box::pin(async { Ok(known) });
        }
        literals::keep_mixed_values(&mut query);
        tell_unnamed_apart(&mut query.body);
        let query = Statement::Statement(Box::new(ast::Statement::Query(query)));

        let (query, guesses) = plan_with_sources(self.state_for_source()?, query, Some(destination)).await?;
        if matches!(query, LogicalPlan::Ddl(_) | LogicalPlan::Dml(_)) {
            return Err(invalid!("the query of INSERT NEW must only read; remove its INTO"));
        }
        // Binding gives a bare placeholder an alias, so look at the names first.
        let named = named_columns(&query);
        Ok(Source { plan: self.bind(query)?, named, guesses })
    }
}

/// DataFusion names a column after its expression, and so would refuse `SELECT 1, NULL, NULL`.
fn tell_unnamed_apart(body: &mut ast::SetExpr) {
    match body {
        ast::SetExpr::Query(query) => tell_unnamed_apart(&mut query.body),
        ast::SetExpr::SetOperation { left, right, .. } => {
            [left, right].into_iter().for_each(|side| tell_unnamed_apart(side))
        }
        ast::SetExpr::Select(select) => {
            for (index, item) in select.projection.iter_mut().enumerate() {
                if let ast::SelectItem::UnnamedExpr(
                    expr @ (ast::Expr::Value(_)
                    | ast::Expr::Cast { .. }
                    | ast::Expr::Function(_)
                    | ast::Expr::TypedString(_)),
                ) = item
                {
                    let alias = ast::Ident::with_quote('"', format!("{UNNAMED}{})", index + 1));
                    *item = ast::SelectItem::ExprWithAlias { expr: expr.clone(), alias };
                }
            }
        }
        _ => {}
    }
}

/// `plan` under the `EXPLAIN` of `statement`, if it has one.
async fn explained(state: &SessionState, statement: Statement, plan: LogicalPlan) -> Result<LogicalPlan> {
    let Statement::Explain(mut explain) = statement else { return Ok(plan) };
    if matches!(*explain.statement, Statement::Explain(_)) {
        return Err(invalid!("EXPLAIN cannot be nested; write it once"));
    }
    // Let DataFusion plan the EXPLAIN and its options around a dummy query, then swap in our plan.
    *explain.statement = parse::parse(state, parse::tokenize(state, "SELECT 1")?)?.0;
    let mut explained = state.statement_to_plan(Statement::Explain(explain)).await?;
    match &mut explained {
        LogicalPlan::Analyze(analyze) => analyze.input = Arc::new(plan),
        LogicalPlan::Explain(explain) => {
            explain.stringified_plans = vec![plan.to_stringified(PlanType::InitialLogicalPlan)];
            explain.plan = Arc::new(plan);
        }
        _ => return Err(Error::internal("EXPLAIN was planned as something else")),
    }
    Ok(explained)
}
