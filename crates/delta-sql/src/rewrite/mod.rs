//! The engine of `DELETE`, `UPDATE`, `MERGE`, `REPLACE WHERE` and `DEDUPLICATE`.
//!
//! Each is a [`RowChange`]: clauses over the table and perhaps a source. `DELETE` and `UPDATE` have no source, so
//! their one clause is for the rows that no source row matches, which is all of them. `DEDUPLICATE` has no clause,
//! and `deduplication.rs` finds its rows.
//!
//! ```text
//! RowChange ─▶ Queries ─▶ Search ─────────────▶ Edits ─────────────▶ RewriteOperation
//!              planned     runs them over        rows to remove,      commits them, and after a lost race
//!              once        some of the files     and new rows         searches the files that changed
//! ```
//!
//! The queries are ordinary SQL over the table's scan, with columns that say where each row is stored.

mod deduplication;
mod edits;
mod explain;
mod files;
mod keys;
mod names;
mod operation;
mod padding;
mod queries;
mod search;
mod source;
mod values;

use datafusion_insert_new::Result;
use datafusion_insert_new::key_columns::primary_key;
use insert_new_common::names::same;
use insert_new_delta::metadata::TableMetadata;
use insert_new_delta::scan::RowColumn;
use sqlparser::ast::Expr;
use sqlparser::tokenizer::TokenWithSpan;

pub use self::deduplication::Deduplication;
pub use self::explain::explain;
pub use self::names::{alias_of, respell};
pub use self::operation::run;
pub use self::queries::{plan_over, scans_table};
use crate::table::Version;

pub struct RowChange {
    /// As the table's history calls it.
    pub operation: &'static str,
    pub parameters: Vec<(&'static str, String)>,
    /// The alias of the table.
    pub target: String,
    pub source: Option<Source>,
    pub clauses: Vec<Clause>,
    pub deduplication: Option<Deduplication>,
    /// The columns of the statement's result, before the version.
    pub counts: &'static [Count],
}

pub struct Source {
    pub alias: String,
    /// A whole query.
    pub tokens: Vec<TokenWithSpan>,
    pub kind: SourceKind,
}

pub enum SourceKind {
    /// It is joined to the table on this condition.
    Merged(Box<Expr>),
    /// Its rows are made into rows of the table, which must differ in `keys`, and then merged.
    Upserted { matching: Matching, keys: Vec<String>, on: Box<Expr> },
    /// Its rows replace those that meet this condition, and must meet it themselves. If it has none, nothing changes.
    Replaces(Matching, Box<Expr>),
    /// Its rows replace all.
    Overwrites(Matching),
}

/// How a query's columns find the table's.
#[derive(Clone)]
pub enum Matching {
    Listed(Vec<String>),
    ByName,
    ByPosition,
}

pub struct Clause {
    pub when: When,
    pub condition: Option<Expr>,
    pub action: Action,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum When {
    Matched,
    NotMatched,
    NotMatchedBySource,
}

pub enum Action {
    Delete,
    /// An update or, for a row of the source alone, an insert.
    Set(Vec<Assignment>),
    /// `*`: each column from the source's column of that name.
    SetAll,
    /// `INSERT VALUES (...)`, without a list of columns.
    SetInOrder(Vec<Expr>),
}

/// A column, perhaps after its table's alias, and its new value.
pub type Assignment = (Vec<String>, Expr);

#[derive(Clone, Copy)]
pub enum Count {
    Inserted,
    Updated,
    Deleted,
}

impl RowChange {
    /// Fails if the table's properties forbid this change.
    fn check(&self, version: &Version) -> Result<()> {
        RowColumn::require_free(&version.snapshot.metadata)?;
        if self.source.is_some() && self.merge_condition().is_none() {
            version.refuse_pinned_keys()?;
        }
        match self.deduplication.is_some()
            || self.clauses.iter().any(|clause| clause.when != When::NotMatched)
        {
            true => version.refuse_append_only("this statement"),
            false => Ok(()),
        }
    }

    fn merge_condition(&self) -> Option<&Expr> {
        match &self.source.as_ref()?.kind {
            SourceKind::Merged(on) | SourceKind::Upserted { on, .. } => Some(on),
            SourceKind::Replaces(..) | SourceKind::Overwrites(_) => None,
        }
    }

    /// Whether every row that it updates keeps its primary key.
    fn keeps_primary_key(&self, metadata: &TableMetadata) -> bool {
        let Ok(key) = primary_key(metadata) else { return false };
        let is_key = |name: &String| key.iter().any(|&column| same(metadata.columns[column].name(), name));
        let keeps = |clause: &Clause| match &clause.action {
            _ if clause.when == When::NotMatched => true,
            Action::Delete => true,
            Action::Set(assignments) => !assignments.iter().any(|(path, _)| path.last().is_some_and(is_key)),
            Action::SetAll | Action::SetInOrder(_) => false,
        };
        self.clauses.iter().all(keeps) && key.iter().all(|&column| metadata.generation(column).is_none())
    }
}
