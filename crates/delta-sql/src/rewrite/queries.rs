//! The queries of a [`RowChange`], planned once over a table and a source that have no rows.
//!
//! Each gives [`PLACE_COLUMNS`] and then its clause's values. To run one, its two scans get their rows.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Fields, Schema, SchemaRef};
use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DataFusionError, SchemaError};
use datafusion::datasource::{MemTable, provider_as_source, source_as_provider};
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{self as logical, ExprSchemable, LogicalPlan};
use datafusion::physical_plan::execute_stream;
use datafusion_insert_new::extension::Statement;
use datafusion_insert_new::logical::physical_plan;
use datafusion_insert_new::{Error, Result};
use futures::{StreamExt, TryStreamExt};
use insert_new_common::invalid;
use insert_new_common::nodes::Plan;
use insert_new_common::rows::sliced;
use insert_new_common::spill::Batches;
use insert_new_delta::expression::session_zone;
use insert_new_delta::log::Table;
use insert_new_delta::scan::{DeltaTableProvider, RowColumn, ScanFile};
use itertools::Itertools;
use sqlparser::ast::{Expr, JoinConstraint, JoinOperator, Query, SelectItem, SetExpr};
use sqlparser::dialect::GenericDialect;
use sqlparser::parser::Parser;

use super::names::{quoted, respell};
use super::padding::compare_unpadded;
use super::source::{ROW_NUMBER, SourceRows};
use super::values::{NewValues, Values};
use super::{Clause, RowChange, SourceKind, When};
use crate::table::Version;

/// The stored row's file, position and row id, and the source row's number. What a query lacks is 0.
pub(super) const PLACE_COLUMNS: usize = 4;
/// The schema of the two tables that only these queries see.
const SCHEMA: &str = "delta change";
const TARGET: &str = "target";
const SOURCE: &str = "source";

pub(super) struct Queries {
    statement: Statement,
    version: Version,
    source_schema: SchemaRef,
    /// The pairs of rows that meet the `ON` condition.
    pub matches: Option<LogicalPlan>,
    pub clauses: Vec<PlannedClause>,
    /// The rows that meet the condition of `REPLACE WHERE`.
    pub replaced: Option<LogicalPlan>,
}

pub(super) struct PlannedClause {
    pub when: When,
    /// Chooses the stored rows of an update beforehand, so that the other columns are read only for those.
    pub choice: Option<LogicalPlan>,
    pub query: LogicalPlan,
    /// `None` for a delete.
    pub values: Option<NewValues>,
}

struct Planner<'a> {
    change: &'a RowChange,
    statement: &'a Statement,
    target: &'a Fields,
    source: Fields,
    /// The source's columns that its query gives.
    supplied: Fields,
}

impl Queries {
    pub async fn new(
        statement: &Statement,
        change: &RowChange,
        version: &Version,
        source: Option<&SourceRows>,
    ) -> Result<Self> {
        let mut queries = Self {
            statement: statement.clone(),
            version: version.clone(),
            source_schema: source.map_or_else(|| Schema::empty().into(), |source| Arc::clone(&source.schema)),
            matches: None,
            clauses: Vec::new(),
            replaced: None,
        };
        let mut statement = statement.clone();
        statement.add_table(SCHEMA, TARGET, queries.stored(Vec::new()));
        statement.add_table(SCHEMA, SOURCE, queries.given(Vec::new())?);
        let planner = Planner {
            change,
            statement: &statement,
            target: version.columns(),
            source: source.map(|source| source.columns().into()).unwrap_or_default(),
            supplied: source.map(|source| source.supplied.clone()).unwrap_or_default(),
        };
        match change.source.as_ref().map(|source| &source.kind) {
            Some(SourceKind::Merged(_) | SourceKind::Upserted { .. }) => {
                queries.matches = Some(planner.plan(When::Matched, None, Vec::new()).await?)
            }
            Some(SourceKind::Replaces(_, condition)) => {
                queries.replaced =
                    Some(planner.plan(When::NotMatchedBySource, Some(condition), Vec::new()).await?);
            }
            _ => {}
        }
        for clause in &change.clauses {
            let clause = queries.plan_clause(&planner, clause).await?;
            queries.clauses.push(clause);
        }
        Ok(queries)
    }

    async fn plan_clause(&self, planner: &Planner<'_>, clause: &Clause) -> Result<PlannedClause> {
        let when = clause.when;
        let mut condition = clause.condition.as_ref();
        let Some(values) = Values::of(planner.change, clause, &self.version, &planner.supplied)? else {
            return Ok(PlannedClause {
                when,
                choice: None,
                query: planner.plan(when, condition, Vec::new()).await?,
                values: None,
            });
        };
        let mut choice = None;
        if when == When::NotMatchedBySource && condition.is_some() {
            choice = Some(planner.plan(when, condition.take(), Vec::new()).await?);
        }
        let tables = planner.visible(when);
        let spell = |(_, value): &(usize, Expr)| respell(value, &tables);
        let query = planner.plan(when, condition, values.columns.iter().map(spell).collect()).await?;
        let given = physical_plan(&self.statement.state, &query).await?.schema();
        let values = NewValues::new(&values, &given.fields[PLACE_COLUMNS..], when, &self.version).await?;
        Ok(PlannedClause { when, choice, query, values: Some(values) })
    }

    /// Whether a subquery reads the table that is being changed.
    pub fn reads_target(&self) -> Result<bool> {
        let clauses = self.clauses.iter().flat_map(|clause| clause.choice.iter().chain([&clause.query]));
        let each = self.matches.iter().chain(clauses).map(|plan| scans_table(plan, self.version.table()));
        each.process_results(|mut each| each.any(|reads| reads))
    }

    pub fn stored(&self, files: Vec<ScanFile>) -> Arc<dyn TableProvider> {
        Arc::new(DeltaTableProvider::of_rows(
            self.version.table(),
            &self.version.snapshot,
            files,
            &self.statement.state,
        ))
    }

    fn given(&self, rows: Vec<RecordBatch>) -> Result<Arc<dyn TableProvider>> {
        Ok(Arc::new(MemTable::try_new(Arc::clone(&self.source_schema), vec![rows])?))
    }

    pub async fn physical(
        &self,
        query: &LogicalPlan,
        target: Arc<dyn TableProvider>,
        source: Vec<RecordBatch>,
    ) -> Result<Plan> {
        let source = self.given(source)?;
        let fill = |mut node: LogicalPlan| {
            if let LogicalPlan::TableScan(scan) = &mut node
                && scan.table_name.schema() == Some(SCHEMA)
            {
                scan.source = provider_as_source(Arc::clone(if scan.table_name.table() == TARGET {
                    &target
                } else {
                    &source
                }));
            }
            Ok(Transformed::yes(node))
        };
        let query = query.clone().transform_up(fill)?.data;
        physical_plan(&self.statement.state, &query).await
    }

    pub async fn run(
        &self,
        query: &LogicalPlan,
        target: Arc<dyn TableProvider>,
        source: Vec<RecordBatch>,
    ) -> Result<Batches> {
        let plan = self.physical(query, target, source).await?;
        Ok(sliced(execute_stream(plan, self.statement.state.task_ctx())?.err_into().boxed()))
    }
}

impl Planner<'_> {
    fn visible(&self, when: When) -> Vec<(&str, &Fields)> {
        let source = self.change.source.as_ref().map(|source| (source.alias.as_str(), &self.source));
        let source = source.filter(|_| when != When::NotMatchedBySource);
        source
            .into_iter()
            .chain((when != When::NotMatched).then_some((self.change.target.as_str(), self.target)))
            .collect()
    }

    /// `SELECT place, values FROM source JOIN target ON ... WHERE condition`, with the tables that `when` sees.
    async fn plan(&self, when: When, condition: Option<&Expr>, values: Vec<Expr>) -> Result<LogicalPlan> {
        let tables = self.visible(when);
        let target = &self.change.target;
        let source = self.change.source.as_ref().map_or("", |source| &source.alias);
        let name = |name: &str| format!("\"{}\"", name.replace('"', "\"\""));
        let column = |table: &str, column: &str, is_seen: bool| match is_seen {
            true => format!("{}.{}", name(table), name(column)),
            false => "0".to_owned(),
        };
        let stored = [RowColumn::File, RowColumn::Position, RowColumn::Id]
            .map(|it| column(target, it.name(), when != When::NotMatched));
        let place = stored.into_iter().chain([column(source, ROW_NUMBER, when != When::NotMatchedBySource)]);
        let place = place.enumerate().map(|(at, column)| format!("{column} AS \"(place {at})\"")).join(", ");
        let [source, target] = [(SOURCE, source), (TARGET, target)]
            .map(|(table, alias)| format!("\"{SCHEMA}\".{table} AS {}", name(alias)));
        let from = match when {
            When::Matched => format!("{source} JOIN {target} ON true"),
            When::NotMatched => source,
            When::NotMatchedBySource => target,
        };
        let mut query = parse(&format!("SELECT {place} FROM {from}"))?;
        if let SetExpr::Select(select) = query.body.as_mut() {
            let aliased =
                |(at, expr)| SelectItem::ExprWithAlias { expr, alias: quoted(&format!("(value {at})")) };
            select.projection.extend(values.into_iter().enumerate().map(aliased));
            select.selection = condition.map(|condition| respell(condition, &tables));
            if let (Some(join), Some(on)) = (select.from[0].joins.first_mut(), self.change.merge_condition())
            {
                join.join_operator = JoinOperator::Inner(JoinConstraint::On(respell(on, &tables)));
            }
        }
        plan_checked(self.statement, query, condition).await
    }
}

fn parse(sql: &str) -> Result<Box<Query>> {
    let query = Parser::new(&GenericDialect).try_with_sql(sql).and_then(|mut parser| parser.parse_query());
    query.map_err(|error| Error::internal(error.to_string()))
}

/// Plans `SELECT * FROM rows WHERE condition`. `condition` has been through [`respell`].
pub async fn plan_over(
    statement: &Statement,
    rows: Arc<dyn TableProvider>,
    condition: Expr,
) -> Result<LogicalPlan> {
    let mut statement = statement.clone();
    statement.add_table(SCHEMA, TARGET, rows);
    let mut query = parse(&format!("SELECT * FROM \"{SCHEMA}\".{TARGET}"))?;
    if let SetExpr::Select(select) = query.body.as_mut() {
        select.selection = Some(condition.clone());
    }
    plan_checked(&statement, query, Some(&condition)).await
}

async fn plan_checked(
    statement: &Statement,
    query: Box<Query>,
    condition: Option<&Expr>,
) -> Result<LogicalPlan> {
    let plan = statement.plan_parsed(query).await.map_err(|error| reworded(error, condition))?;
    if plan.exists(|node| {
        Ok(matches!(node, LogicalPlan::Aggregate(_) | LogicalPlan::Window(_) | LogicalPlan::Unnest(_)))
    })? {
        return Err(aggregate_refused());
    }
    refuse_assumed_zone(statement, &plan)?;
    Ok(compare_unpadded(plan)?)
}

fn aggregate_refused() -> Error {
    invalid!(
        "an aggregate, a window or unnest is not supported here; compute it in a subquery or in the source of a MERGE"
    )
}

/// Keeps a planning error from speaking of the query and the columns that the user did not write.
fn reworded(error: Error, condition: Option<&Expr>) -> Error {
    let Error::Query(cause) = &error else { return error };
    match (cause.find_root(), condition) {
        (DataFusionError::SchemaError(problem, _), _)
            if let SchemaError::FieldNotFound { field, valid_fields } = problem.as_ref() =>
        {
            let is_users = |name: &str| RowColumn::named(name).is_none() && name != ROW_NUMBER;
            let respelt = |column: &Column| match &column.relation {
                Some(table) if table.schema() == Some(SCHEMA) => Column::new_unqualified(&column.name),
                _ => column.clone(),
            };
            let valid_fields = valid_fields.iter().filter(|it| is_users(&it.name)).map(respelt).collect();
            let problem = SchemaError::FieldNotFound { field: field.clone(), valid_fields };
            let placed = cause.diagnostic().cloned().into_iter();
            placed
                .fold(
                    DataFusionError::SchemaError(problem.into(), None.into()),
                    DataFusionError::with_diagnostic,
                )
                .into()
        }
        // DataFusion tells these apart only by their text.
        (DataFusionError::Plan(text), Some(condition)) if text.contains("non-boolean predicate") => {
            invalid!("{condition} is not a condition; compare it with something")
        }
        (DataFusionError::Plan(text), _)
            if text.contains("GROUP BY") && text.contains(RowColumn::File.name()) =>
        {
            aggregate_refused()
        }
        _ => error,
    }
}

/// DataFusion compares a column without a zone as UTC, although INSERT reads it in the session's zone.
fn refuse_assumed_zone(statement: &Statement, plan: &LogicalPlan) -> Result<()> {
    let options = statement.state.config_options();
    let (Some(zone), Some(_)) = (&options.execution.time_zone, session_zone(options)?) else { return Ok(()) };
    let analysed = statement.state.analyzer().execute_and_check(plan.clone(), options, |_, _| {})?;
    let assumes = |node: &LogicalPlan| {
        let columns = merge_schema(&node.inputs());
        let assumes = |expr: &logical::Expr| {
            let logical::Expr::Cast(cast) = expr else { return Ok(false) };
            let had_zone =
                matches!(cast.expr.get_type(&columns)?, DataType::Timestamp(_, Some(_)) | DataType::Null);
            Ok(!had_zone
                && matches!(expr.get_type(&columns)?, DataType::Timestamp(_, Some(to)) if *to != **zone))
        };
        node.expressions()
            .iter()
            .map(|expr| expr.exists(assumes))
            .process_results(|mut each| each.any(|it| it))
    };
    let mut is_assumed = false;
    analysed.apply_with_subqueries(|node| {
        is_assumed |= assumes(node)?;
        Ok(TreeNodeRecursion::Continue)
    })?;
    match is_assumed {
        true => Err(invalid!(
            "a time without a zone would be taken as UTC here, not as {zone}; cast it to TIMESTAMPTZ"
        )),
        false => Ok(()),
    }
}

/// Whether `plan` reads the latest version of `table`, and so gives other rows once a rival has changed it.
pub fn scans_table(plan: &LogicalPlan, table: &Table) -> Result<bool> {
    let mut is_found = false;
    plan.apply_with_subqueries(|node| {
        if let LogicalPlan::TableScan(scan) = node
            && let Some(delta) = source_as_provider(&scan.source)
                .ok()
                .as_deref()
                .and_then(|it| it.downcast_ref::<DeltaTableProvider>())
        {
            is_found |= delta.is_latest() && delta.table.url == table.url;
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(is_found)
}
