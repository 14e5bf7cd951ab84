//! Lets the table that a query fills decide how the text of its files is read.
//!
//! The query is planned twice. The first plan, on guessed types, shows which column of a file
//! reaches which column of the table. The second reads each such column as the table's type.

use std::collections::HashMap;

use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::parser::Statement;
use datafusion_insert_new::extension::{Destination, Guess, TypeInference};
use datafusion_insert_new::logical::named_columns;
use datafusion_insert_new::{NoticeKind, Result};
use insert_new_common::{Notices, invalid, names};
use itertools::Itertools;

use super::lineage::{ColumnOrigin, ColumnUse, Lineage, Step};
use super::sources::Sources;
use crate::source::{Source, Wanted, Wants};

fn wanted(destination: &Destination, name: &str) -> Wanted {
    let column = destination.columns.iter().find(|column| names::same(column.name(), name));
    let data_type = column.map(|column| column.data_type().clone());
    Wanted { data_type, is_key: names::position(&destination.keys, name).is_some() }
}

/// As if each column of a file went to the column of its name.
fn wants_by_name(destination: &Destination) -> Wants {
    let all = || destination.columns.iter().map(|column| column.name().clone()).collect();
    let names: Vec<String> = destination.listed.clone().unwrap_or_else(all);
    names.into_iter().map(|name| (name.to_lowercase(), wanted(destination, &name))).collect()
}

fn wanted_of_output(
    destination: &Destination,
    plan: &LogicalPlan,
    index: usize,
    is_named: bool,
) -> Option<Wanted> {
    let name = match &destination.listed {
        Some(listed) => listed.get(index)?,
        None if is_named => plan.schema().field(index).name(),
        None => destination.columns.get(index)?.name(),
    };
    Some(wanted(destination, name))
}

/// The plan, and those of its columns whose types were guessed because the table does not fix them.
pub async fn plan_typed(
    sources: &Sources,
    query: Statement,
    destination: &Destination,
) -> Result<(LogicalPlan, Vec<Guess>)> {
    // A guessed type can make planning fail: `upper(code)`, in a file whose codes are all digits.
    let as_text = |(_, source): &(_, Source)| {
        let columns =
            source.table(&Wants::new()).map(|table| table.schema().fields.clone()).unwrap_or_default();
        let text = Wanted { data_type: Some(DataType::Utf8), is_key: false };
        columns.iter().map(|column| (column.name().to_lowercase(), text.clone())).collect()
    };
    let starts = [
        vec![Wants::new(); sources.files.len()],
        vec![wants_by_name(destination); sources.files.len()],
        sources.files.iter().map(as_text).collect(),
    ];
    let draft = first_plan(sources, &query, starts.clone()).await?;
    let Traced { settled, guesses } = trace(sources, &draft, destination)?;
    let finals = starts.map(|mut wants| {
        wants.iter_mut().zip(&settled).for_each(|(wants, settled)| wants.extend(settled.clone()));
        wants
    });
    Ok((first_plan(sources, &query, finals).await?, guesses))
}

struct Traced {
    /// For each of the files, the columns that reach the table.
    settled: Vec<Wants>,
    guesses: Vec<Guess>,
}

fn trace(sources: &Sources, draft: &LogicalPlan, destination: &Destination) -> Result<Traced> {
    let (lineage, mut uses) = (Lineage::default(), HashMap::<(usize, String), Vec<Wanted>>::new());
    let (mut guesses, mut computed) = (Vec::new(), Vec::new());
    for (index, is_named) in named_columns(draft).into_iter().enumerate() {
        let Some(wanted) = wanted_of_output(destination, draft, index, is_named) else { continue };
        for ColumnOrigin { table, column, path, usage } in lineage.origins(draft, index) {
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
                    .push(Wanted { data_type, is_key: wanted.is_key });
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
        settled[file].insert(column, Wanted { data_type, is_key: uses.iter().any(|wanted| wanted.is_key) });
    }
    for (file, column, is_key, is_text) in computed {
        let is_settled = settled[file]
            .get(&column.to_lowercase())
            .is_some_and(|wanted| wanted.data_type.as_ref().is_some_and(|to| !to.is_nested()));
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

/// The plan under the first of `attempts` that gives one, or else the first error.
async fn first_plan(
    sources: &Sources,
    query: &Statement,
    [first, others @ ..]: [Vec<Wants>; 3],
) -> Result<LogicalPlan> {
    let mut plan = sources.plan(query.clone(), &first).await;
    for wants in others {
        if plan.is_err() {
            plan = sources.plan(query.clone(), &wants).await.or(plan);
        }
    }
    plan
}
