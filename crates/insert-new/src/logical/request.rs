//! A statement as it was asked for, before anything is looked up.

use std::sync::Arc;

use datafusion::common::ParamValues;
use datafusion::logical_expr::Expr;
use insert_new_delta::metadata::TableMetadata;
use sqlparser::ast;

use crate::extension::Guess;
use crate::source_files::SourceFiles;
use crate::target::Target;

#[derive(Debug, Clone)]
pub(crate) struct Request {
    pub target: Target,
    pub columns: Option<Vec<String>>,
    /// Empty for the table's primary key.
    pub keys: Vec<String>,
    /// Whether it is spelt `ON CONFLICT DO NOTHING`, which keeps the first row of a repeated key.
    pub is_on_conflict: bool,
    pub partitioned_by: Option<Vec<String>>,
    pub sequence_by: Vec<Item>,
    pub options: Vec<(String, String)>,
    pub returning: Vec<Item>,
    /// Values for the placeholders in `sequence_by` and `returning`.
    pub params: Option<ParamValues>,
    pub guesses: Vec<Guess>,
    /// `None` unless the file readers planned its query.
    pub files: Option<Arc<SourceFiles>>,
    /// The only definition of the table that it may be resolved against, if it was prepared for one.
    pub prepared_for: Option<Arc<TableMetadata>>,
}

/// An expression over the table's columns.
#[derive(Debug, Clone)]
pub enum Item {
    Sql(Box<ast::ExprWithAlias>),
    Expr(Box<Expr>),
    AllColumns,
}

impl Request {
    pub fn new(target: Target) -> Self {
        Self {
            target,
            columns: None,
            keys: Vec::new(),
            is_on_conflict: false,
            partitioned_by: None,
            sequence_by: Vec::new(),
            options: Vec::new(),
            returning: Vec::new(),
            params: None,
            guesses: Vec::new(),
            files: None,
            prepared_for: None,
        }
    }
}
