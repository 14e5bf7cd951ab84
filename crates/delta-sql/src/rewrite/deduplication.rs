//! The rows that `DEDUPLICATE` deletes.
//!
//! They are found once, among all files. They stay right for as long as the files that hold them and their keys'
//! first rows stay, so a load that commits meanwhile costs nothing.

use datafusion_insert_new::Result;
use datafusion_insert_new::extension::Statement;
use datafusion_insert_new::join::{DuplicateSearch, RowOrder};
use datafusion_insert_new::key_columns::named_or_primary_key;
use datafusion_insert_new::logical::{Item, clause_expressions};
use insert_new_common::invalid;
use insert_new_common::memory::MemoryBudget;
use insert_new_delta::expression::RowExpressions;
use itertools::Itertools;
use sqlparser::ast::{Expr, ExprWithAlias};

use super::edits::Edits;
use crate::table::Version;

pub struct Deduplication {
    /// Empty for the primary key.
    pub keys: Vec<String>,
    /// The expressions of `SEQUENCE BY`, and whether each descends.
    pub order: Vec<(Expr, bool)>,
}

impl Deduplication {
    pub(super) fn key_names(&self, version: &Version) -> Result<Vec<String>> {
        Ok(self.key_columns(version)?.into_iter().map(|key| version.columns()[key].name().clone()).collect())
    }

    fn key_columns(&self, version: &Version) -> Result<Vec<usize>> {
        named_or_primary_key("KEYS", &self.keys, &version.snapshot.metadata)
    }

    pub(super) fn plan_order(&self, statement: &Statement, version: &Version) -> Result<Vec<RowOrder>> {
        let row = RowExpressions::new(&statement.state, version.snapshot.metadata.row_schema())?;
        let item =
            |(expr, _): &(Expr, _)| Item::Sql(Box::new(ExprWithAlias { expr: expr.clone(), alias: None }));
        let items = self.order.iter().map(item).collect_vec();
        let planned = clause_expressions("SEQUENCE BY", &items, statement.params.as_ref(), &row)?;
        if let Some(constant) = planned.iter().find(|expr| !expr.any_column_refs() && !expr.is_volatile()) {
            return Err(invalid!(
                "SEQUENCE BY {} is the same for every row; name a column",
                constant.human_display()
            ));
        }
        let order = planned.into_iter().zip(&self.order);
        Ok(order.map(|(expr, (_, descends))| RowOrder { expr, is_descending: *descends }).collect())
    }

    pub(super) async fn search(
        &self,
        statement: &Statement,
        version: &Version,
        budget: &MemoryBudget,
    ) -> Result<Edits> {
        let search = DuplicateSearch::new(version.table(), &version.snapshot, self.key_columns(version)?);
        let losers = search.losers(&self.plan_order(statement, version)?, &statement.state, budget).await?;
        Ok(Edits { deleted: losers.rows, depends_on: losers.files, ..Edits::default() })
    }
}
