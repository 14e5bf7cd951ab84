//! The expressions that a table stores: constraints, generated columns and defaults.

use arrow::datatypes::Field;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::schema::all_fields;
use super::table::TableMetadata;
use super::text_types::length_check;
use crate::expression::without_mark;

pub const CONSTRAINT_PREFIX: &str = "delta.constraints.";
pub const GENERATION_EXPRESSION: &str = "delta.generationExpression";
pub const CURRENT_DEFAULT: &str = "CURRENT_DEFAULT";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Expression {
    /// Such as `CHECK constraint small_id`.
    pub name: String,
    pub sql: String,
    /// The table property that holds it, if it is a CHECK constraint.
    pub(crate) property: Option<String>,
}

impl Expression {
    fn new(name: String, sql: &str) -> Self {
        Self { name, sql: sql.to_owned(), property: None }
    }

    pub fn default_of(column: &Field) -> Option<Self> {
        Some(Self::new(
            format!("default of column {}", column.name()),
            column.metadata().get(CURRENT_DEFAULT)?,
        ))
    }
}

impl TableMetadata {
    /// CHECK constraints, invariants, and the lengths of CHAR and VARCHAR columns.
    pub fn checks(&self) -> Vec<Expression> {
        let constraints = self.configuration().iter().sorted().filter_map(|(key, sql)| {
            let name = format!("CHECK constraint {}", key.to_lowercase().strip_prefix(CONSTRAINT_PREFIX)?);
            Some(Expression { property: Some(key.clone()), ..Expression::new(name, without_mark(sql)) })
        });
        let invariants = all_fields(&self.columns).into_iter().filter_map(|field| {
            let stored = field.metadata().get("delta.invariants")?;
            let parsed: Value = serde_json::from_str(stored).unwrap_or_default();
            // If the JSON cannot be read, pass it on as SQL. It fails to parse, which refuses the table.
            let sql = parsed["expression"]["expression"].as_str().unwrap_or(stored);
            Some(Expression::new(format!("invariant of column {}", field.name()), sql))
        });
        let lengths = self.columns.iter().filter_map(|field| {
            let (declared, sql) = length_check(field)?;
            Some(Expression::new(format!("{declared} of column {}", field.name()), &sql))
        });
        constraints.chain(invariants).chain(lengths).collect()
    }

    pub fn generation(&self, column: usize) -> Option<Expression> {
        let field = &self.columns[column];
        Some(Expression::new(
            format!("generated column {}", field.name()),
            field.metadata().get(GENERATION_EXPRESSION)?,
        ))
    }
}
