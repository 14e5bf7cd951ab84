//! Lets a query, and the table that it fills, decide how its files are read.
//!
//! The query is planned twice. The first plan, the draft, shows which column of a file reaches which column
//! of the table, and which are used as text. The second reads each such column as that type. Either plan may
//! take several attempts at the types of the other columns.

use std::collections::HashMap;

use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::SchemaError;
use datafusion::error::DataFusionError;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::parser::Statement;
use datafusion_insert_new::extension::{Destination, Guess, TypeInference};
use datafusion_insert_new::logical::named_columns;
use datafusion_insert_new::{Error, NoticeKind, Result};
use insert_new_common::{Notices, invalid, names};
use itertools::{Itertools, izip};

use super::lineage::{ColumnOrigin, ColumnUse, Lineage, Step};
use super::sources::Sources;
use super::text_uses::{refuse_text_order, text_uses};
use crate::source::{Source, Wanted, Wants};

/// What the destination wants of a column, by that column's name.
struct Targets<'a> {
    destination: &'a Destination,
    positions: names::Positions,
}

impl<'a> Targets<'a> {
    fn of(destination: &'a Destination) -> Self {
        Self {
            destination,
            positions: names::Positions::new(destination.columns.iter().map(|column| column.name())),
        }
    }

    fn wanted(&self, name: &str) -> Wanted {
        let data_type = self.positions.get(name).map(|at| self.destination.columns[at].data_type().clone());
        Wanted {
            data_type,
            is_key: names::position(&self.destination.keys, name).is_some(),
            ..Wanted::default()
        }
    }

    fn wanted_of_output(&self, plan: &LogicalPlan, index: usize, is_named: bool) -> Option<Wanted> {
        let name = match &self.destination.listed {
            Some(listed) => listed.get(index)?,
            None if is_named => plan.schema().field(index).name(),
            None => self.destination.columns.get(index)?.name(),
        };
        Some(self.wanted(name))
    }
}

/// As if each column of a file went to the column of its name.
pub fn wants_by_name(destination: &Destination) -> Wants {
    let targets = Targets::of(destination);
    let all = || destination.columns.iter().map(|column| column.name().clone()).collect();
    let names: Vec<String> = destination.listed.clone().unwrap_or_else(all);
    names.into_iter().map(|name| (name.to_lowercase(), targets.wanted(&name))).collect()
}

/// The plan, and those of its columns whose types were guessed because the table does not fix them.
pub async fn plan_typed(
    mut sources: Sources,
    query: Statement,
    destination: Option<&Destination>,
) -> Result<(LogicalPlan, Vec<Guess>)> {
    let Some(destination) = destination else { return Ok((plan_query(&sources, query).await?, Vec::new())) };
    let draft = loop {
        match first_plan(&sources, &query, &attempts(&sources, destination)).await {
            Err(errors) if add_absent_member(&mut sources, &query, &errors, destination).await => {}
            Err(mut errors) => return Err(errors.swap_remove(0)),
            Ok(draft) => break draft,
        }
    };
    let text_uses = text_uses(&sources, &draft)?;
    let Traced { settled, guesses } = trace(&sources, &draft, destination, &text_uses)?;
    let required = key_origins(&sources, &draft, destination);
    let informed = attempts(&sources, destination).map(|mut wants| {
        for (wants, settled, text_uses) in izip!(&mut wants, &settled, &text_uses) {
            wants.extend(settled.clone());
            for (column, text_use) in text_uses {
                let wanted = wants.entry(column.clone()).or_default();
                wanted.data_type = text_use.data_type.clone().or(wanted.data_type.take());
                wanted.compared_with.clone_from(&text_use.compared_with);
            }
        }
        for (file, column) in &required {
            wants[*file].entry(column.clone()).or_default().is_required = true;
        }
        wants
    });
    let plan = first_plan(&sources, &query, &informed).await.map_err(|mut errors| errors.swap_remove(0))?;
    refuse_text_order(&sources, &plan, &informed[0]).map(|()| (plan, guesses))
}

/// The types to plan with, in order: guessed, those of the table's columns of the same names, and text.
pub(super) fn attempts(sources: &Sources, destination: &Destination) -> [Vec<Wants>; 3] {
    let for_each_file = |wants: Wants| vec![wants; sources.files.len()];
    [for_each_file(Wants::new()), for_each_file(wants_by_name(destination)), all_text(sources)]
}

/// Plans a statement that fills no table.
async fn plan_query(sources: &Sources, query: Statement) -> Result<LogicalPlan> {
    if !sources.files.iter().any(|(_, source)| source.is_text()) {
        return sources.plan(query, &[]).await;
    }
    let guessed = sources.plan(query.clone(), &[]).await;
    let wants = match &guessed {
        Ok(draft) => text_uses(sources, draft)?,
        Err(_) => match sources.plan(query.clone(), &all_text(sources)).await {
            Ok(draft) => text_uses(sources, &draft)?,
            Err(_) => Vec::new(),
        },
    };
    if wants.iter().all(Wants::is_empty) {
        return guessed;
    }
    let plan = sources.plan(query, &wants).await?;
    refuse_text_order(sources, &plan, &wants).map(|()| plan)
}

/// A guessed type can make planning fail: `upper(code)`, in a file whose codes are all digits.
fn all_text(sources: &Sources) -> Vec<Wants> {
    let as_text = |(_, source): &(_, Source)| {
        let text = Wanted { data_type: Some(DataType::Utf8), ..Wanted::default() };
        source.keys().filter(|_| source.is_text()).map(|key| (key.clone(), text.clone())).collect()
    };
    sources.files.iter().map(as_text).collect()
}

/// If the query names a column of the table that this batch of JSON happens to lack, adds it as NULL.
async fn add_absent_member(
    sources: &mut Sources,
    query: &Statement,
    errors: &[Error],
    destination: &Destination,
) -> bool {
    let is_optional = |name: &String| {
        let wanted = Targets::of(destination).wanted(name);
        wanted.data_type.is_some() && !wanted.is_key
    };
    let Some(name) = errors.iter().filter_map(unknown_column).find(is_optional) else { return false };
    for file in 0..sources.files.len() {
        let mut tried = sources.clone();
        if tried.files[file].1.add_absent_member(&name) {
            let plan = tried.plan(query.clone(), &all_text(&tried)).await;
            if plan.err().and_then(|error| unknown_column(&error)).as_ref() != Some(&name) {
                *sources = tried;
                return true;
            }
        }
    }
    false
}

pub(super) fn unknown_column(error: &Error) -> Option<String> {
    let Error::Query(cause) = error else { return None };
    let DataFusionError::SchemaError(problem, _) = cause.find_root() else { return None };
    if let SchemaError::FieldNotFound { field, .. } = problem.as_ref() {
        Some(field.name.clone())
    } else {
        None
    }
}

/// The sources and columns without which a key would be NULL.
pub(super) fn key_origins(
    sources: &Sources,
    draft: &LogicalPlan,
    destination: &Destination,
) -> Vec<(usize, String)> {
    let lineage = Lineage::default();
    let targets = Targets::of(destination);
    let is_key = |&(index, is_named): &(usize, bool)| {
        targets.wanted_of_output(draft, index, is_named).is_some_and(|it| it.is_key)
    };
    let keys = named_columns(draft).into_iter().enumerate().filter(is_key);
    let origins =
        keys.flat_map(|(index, _)| lineage.origins(draft, index)).filter(|origin| !origin.has_fallback);
    origins
        .filter_map(|origin| Some((sources.file_behind(&origin.table)?, origin.column.to_lowercase())))
        .collect()
}

struct Traced {
    /// For each of the files, the columns that reach the table.
    settled: Vec<Wants>,
    guesses: Vec<Guess>,
}

fn trace(
    sources: &Sources,
    draft: &LogicalPlan,
    destination: &Destination,
    text_uses: &[Wants],
) -> Result<Traced> {
    let (lineage, mut uses) = (Lineage::default(), HashMap::<(usize, String), Vec<Wanted>>::new());
    let targets = Targets::of(destination);
    let (mut guesses, mut computed) = (Vec::new(), Vec::new());
    for (index, is_named) in named_columns(draft).into_iter().enumerate() {
        let Some(wanted) = targets.wanted_of_output(draft, index, is_named) else { continue };
        for ColumnOrigin { table, column, path, usage, .. } in lineage.origins(draft, index) {
            let Some(file) = sources.file_behind(&table) else { continue };
            let data_type =
                if usage == ColumnUse::AsText { Some(DataType::Utf8) } else { wanted.data_type.clone() };
            if data_type.is_none() {
                let inference = sources.files[file].1.inference_of(&column);
                guesses.extend(inference.map(|inference| Guess { column: index, inference }));
            }
            if usage != ColumnUse::Computed {
                let data_type = data_type.map(|part| path.iter().rfold(part, nest));
                uses.entry((file, column.to_lowercase()))
                    .or_default()
                    .push(Wanted { data_type, ..wanted.clone() });
            } else if data_type.is_some_and(|data_type| data_type.is_string()) {
                computed.push((
                    file,
                    column,
                    wanted.is_key,
                    draft.schema().field(index).data_type().is_string(),
                ));
            }
        }
    }
    let mut settled = vec![Wants::new(); sources.files.len()];
    for ((file, column), uses) in uses {
        let mut types = uses.iter().filter_map(|wanted| wanted.data_type.clone());
        let data_type =
            types.next().and_then(|first| types.try_fold(first, |all, next| common_type(&all, &next)));
        settled[file].insert(
            column,
            Wanted { data_type, is_key: uses.iter().any(|wanted| wanted.is_key), ..Wanted::default() },
        );
    }
    for (file, column, is_key, is_text) in computed {
        let mut wanted = [&settled[file], &text_uses[file]]
            .into_iter()
            .filter_map(|wants| wants.get(&column.to_lowercase()));
        let is_settled = wanted.any(|wanted| wanted.data_type.as_ref().is_some_and(|to| !to.is_nested()));
        let inference = sources.files[file]
            .1
            .inference_of(&column)
            .filter(|inference| !inference.is_verbatim && !is_settled);
        let Some(TypeInference { path, function, .. }) = inference else { continue };
        let doubt = format!(
            "column {column} of '{path}' is computed with as a guessed type, and then stored as text, which another \
             batch may spell otherwise (1.50 or 1.5); choose its type with {function}(..., types => '{column} TYPE')"
        );
        match (is_key, is_text) {
            (true, false) => return Err(invalid!("{doubt}")),
            (false, true) => {}
            _ => Notices::of(sources.state.config()).warn(NoticeKind::File, doubt),
        }
    }
    Ok(Traced { settled, guesses })
}

/// The nested type that has `part` at `step`. Its other fields are left to be guessed.
fn nest(part: DataType, step: &Step) -> DataType {
    match step {
        Step::Field(name) => DataType::Struct(vec![Field::new(name, part, true)].into()),
        Step::Item => DataType::new_list(part, true),
    }
}

/// A type to read a column as, if it is used as both types. Text can still be cast to anything; of two other
/// types, either could lose digits that the other needs.
fn common_type(one: &DataType, other: &DataType) -> Option<DataType> {
    match (one, other) {
        (DataType::List(one), DataType::List(other)) => {
            Some(DataType::new_list(common_type(one.data_type(), other.data_type())?, true))
        }
        (DataType::Struct(one), DataType::Struct(other)) => {
            let field = |field: &FieldRef| {
                let twin = other.find(field.name()).map_or(field, |(_, twin)| twin);
                Some(Field::new(field.name(), common_type(field.data_type(), twin.data_type())?, true))
            };
            Some(DataType::Struct(
                one.iter().chain(other).unique_by(|field| field.name()).filter_map(field).collect(),
            ))
        }
        _ if one.is_nested() || other.is_nested() => {
            [one, other].into_iter().find(|either| either.is_nested()).cloned()
        }
        _ => [one, other].into_iter().find(|either| either.is_string() || one == other).cloned(),
    }
}

/// The plan under the first of `attempts` that gives one, or else the error of each.
pub(super) async fn first_plan(
    sources: &Sources,
    query: &Statement,
    attempts: &[Vec<Wants>; 3],
) -> Result<LogicalPlan, Vec<Error>> {
    let mut errors = Vec::new();
    for wants in attempts {
        match sources.plan(query.clone(), wants).await {
            Ok(plan) => return Ok(plan),
            Err(error) => errors.push(error),
        }
    }
    Err(errors)
}
