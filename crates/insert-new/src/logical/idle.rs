//! Plans a statement whose source has no rows and no known columns, such as a `new_files` with nothing to read.
//!
//! The query is replaced by one with the table's columns and no rows. The statement then checks its clauses and
//! gives its result as usual.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{EmptyRelation, LogicalPlan};
use insert_new_common::names;
use itertools::Itertools;

use super::nodes::logical_plan;
use super::request::Request;
use crate::Result;
use crate::target::target_table;

pub(crate) async fn idle_plan(state: &SessionState, mut request: Request) -> Result<LogicalPlan> {
    let base = target_table(state, &request.target).await?.open_in(state).await?;
    let fields = match (base, &request.columns) {
        (Some(base), Some(listed)) => {
            // A column that schema evolution would add needs some type, but no row will give it one.
            let type_of = |name| match names::position(base.metadata.names(), name) {
                Some(_) => DataType::Null,
                None => DataType::Int64,
            };
            let field = |(at, name)| Field::new(format!("column{at}"), type_of(name), true);
            listed.iter().map(String::as_str).enumerate().map(field).collect_vec()
        }
        (Some(base), None) => {
            let metadata = &base.metadata;
            let is_refused =
                |column| metadata.identities.iter().any(|it| it.column == column && !it.allows_explicit);
            let given = metadata.names().enumerate().filter(|(column, _)| !is_refused(*column));
            given.map(|(_, name)| Field::new(name, DataType::Null, true)).collect_vec()
        }
        // There is nothing to create a table from, so this is a dry run on the keys alone. The clauses and options
        // that could name other columns are dropped; 'any' is the one choice of `duplicates` that needs none.
        (None, _) => {
            request.columns = None;
            let is_kept =
                |name: &str| ["schema_evolution", "empty_source"].contains(&name.to_lowercase().as_str());
            request.options.retain(|(name, _)| is_kept(name));
            request
                .options
                .extend([("dry_run", "true"), ("duplicates", "any")].map(|(a, b)| (a.into(), b.into())));
            request.partitioned_by = None;
            request.sequence_by.clear();
            request.returning.clear();
            let keys = request.keys.iter().unique_by(|name| name.to_lowercase());
            keys.map(|name| Field::new(name, DataType::Int64, true)).collect_vec()
        }
    };
    let named = vec![true; fields.len()];
    let schema = Arc::new(Schema::new(fields).try_into()?);
    logical_plan(
        state,
        request,
        LogicalPlan::EmptyRelation(EmptyRelation { produce_one_row: false, schema }),
        named,
    )
    .await
}
