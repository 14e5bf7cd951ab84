//! A statement as it was asked for, before anything is looked up.

use datafusion::common::{ParamValues, TableReference};
use datafusion::logical_expr::Expr;
use sqlparser::ast;

use super::Guess;

#[derive(Debug, Clone)]
pub(crate) struct Request {
    pub target: Target,
    pub columns: Option<Vec<String>>,
    pub keys: Vec<String>,
    pub partitioned_by: Option<Vec<String>>,
    pub sequence_by: Vec<Item>,
    pub options: Vec<(String, String)>,
    pub returning: Vec<Item>,
    /// Values for the placeholders in `sequence_by` and `returning`.
    pub params: Option<ParamValues>,
    pub guesses: Vec<Guess>,
}

#[derive(Debug, Clone)]
pub(crate) struct Target {
    pub name: TableReference,
    /// In single quotes, a name that is not registered is a path, whatever it looks like.
    pub quoted: bool,
}

/// An expression over the table's columns.
#[derive(Debug, Clone)]
pub(crate) enum Item {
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
            partitioned_by: None,
            sequence_by: Vec::new(),
            options: Vec::new(),
            returning: Vec::new(),
            params: None,
            guesses: Vec::new(),
        }
    }
}

impl Target {
    /// Reads a target that was given as a string: a path, a URL, or a name as SQL would write it.
    pub fn parse(text: &str) -> Self {
        let is_path = !text.starts_with("delta.`") && (text.contains(['/', '\\']) || text.starts_with('.'));
        let name = if is_path { TableReference::bare(text) } else { TableReference::parse_str(text) };
        Self { name, quoted: is_path }
    }
}
