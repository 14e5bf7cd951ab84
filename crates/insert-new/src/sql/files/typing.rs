//! Lets the table that a query fills decide how the text of its files is read.
//!
//! The query is planned twice. The first plan, on guessed types, shows which column of a file
//! reaches which column of the table. The second reads each such column as the table's type.

use std::collections::HashMap;

use arrow::datatypes::{DataType, Fields};
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::parser::Statement;
use itertools::Itertools;

use super::lineage::origins;
use crate::hooks::{Wanted, Wants};
use crate::plan::{Guess, named_columns};
use crate::sql::sources::Sources;
use crate::{Result, names};

/// The table that a query's rows go into.
#[derive(Default)]
pub struct Destination {
    /// Empty if the table is yet to be created.
    pub columns: Fields,
    /// The columns that the query's fill by position. Without them, those with names go by name.
    pub listed: Option<Vec<String>>,
    /// The columns whose values may not be rounded.
    pub keys: Vec<String>,
}

impl Destination {
    fn wanted(&self, name: &str) -> Wanted {
        let column = self.columns.iter().find(|column| names::same(column.name(), name));
        let data_type = column.map(|column| column.data_type().clone());
        Wanted { data_type, is_key: names::position(&self.keys, name).is_some() }
    }

    /// As if each column of a file went to the column of its name.
    fn by_name(&self) -> Wants {
        let all = || self.columns.iter().map(|column| column.name().clone()).collect();
        let names: Vec<String> = self.listed.clone().unwrap_or_else(all);
        names.into_iter().map(|name| (name.to_lowercase(), self.wanted(&name))).collect()
    }

    fn of_output(&self, plan: &LogicalPlan, index: usize, is_named: bool) -> Option<Wanted> {
        Some(self.wanted(match &self.listed {
            Some(listed) => listed.get(index)?,
            None if is_named => plan.schema().field(index).name(),
            None => self.columns.get(index)?.name(),
        }))
    }
}

/// The plan, and those of its columns whose types the table left to a guess.
pub(in crate::sql) async fn plan_typed(
    sources: &Sources,
    query: Statement,
    destination: &Destination,
) -> Result<(LogicalPlan, Vec<Guess>)> {
    let mut wants = vec![Wants::new(); sources.files.len()];
    // A guess can make the query senseless: `code LIKE 'A%'`, on a day when all codes are digits.
    let draft = match sources.plan(query.clone(), &wants).await {
        Ok(draft) => draft,
        Err(error) => {
            wants.fill(destination.by_name());
            sources.plan(query.clone(), &wants).await.map_err(|_| error)?
        }
    };
    let mut traced = HashMap::<(usize, String), Vec<Wanted>>::new();
    let mut unsettled = Vec::new();
    for (index, is_named) in named_columns(&draft).into_iter().enumerate() {
        let Some(wanted) = destination.of_output(&draft, index, is_named) else { continue };
        for origin in origins(&draft, index) {
            let Some(file) = sources.file_behind(&origin.table) else { continue };
            let data_type = origin.as_text.then_some(DataType::Utf8).or(wanted.data_type.clone());
            unsettled.extend(data_type.is_none().then(|| (index, file, origin.column.clone())));
            traced
                .entry((file, origin.column.to_lowercase()))
                .or_default()
                .push(Wanted { data_type, ..wanted });
        }
    }
    for ((file, column), uses) in traced {
        // Text can still become anything else. Of two other types, neither may lose digits to the other.
        let types = uses.iter().filter_map(|wanted| wanted.data_type.clone()).unique().collect_vec();
        let data_type = types.iter().find(|data_type| data_type.is_string() || types.len() == 1).cloned();
        let wanted = Wanted { data_type, is_key: uses.iter().any(|wanted| wanted.is_key) };
        match wants[file].iter_mut().find(|(name, _)| *name == column) {
            Some((_, earlier)) => *earlier = wanted,
            None => wants[file].push((column, wanted)),
        }
    }
    let guess = |(column, file, name): (usize, usize, String)| {
        Some(Guess { column, basis: sources.files[file].source.basis_of_guess(&name)? })
    };
    Ok((sources.plan(query, &wants).await?, unsettled.into_iter().filter_map(guess).collect()))
}
