//! The rules that a single row can break, and how each is worded.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::physical_plan::PhysicalExpr;
use insert_new_common::Rule;

use super::columns::ConformSpec;
use super::convert::pair;
use crate::expression::type_name;
use crate::metadata::{Expression, TableMetadata};

#[derive(Debug)]
pub struct RowRule {
    pub rule: Rule,
    pub reason: String,
    /// The table's columns to show when it is broken.
    pub columns: Vec<usize>,
    pub(crate) test: Test,
}

#[derive(Debug)]
pub(crate) enum Test {
    Converts(usize),
    NotNull(usize, FieldRef),
    Equals(usize, Arc<dyn PhysicalExpr>),
    Holds(Arc<dyn PhysicalExpr>),
}

/// The paths within a column that allow no NULL. Arrow already enforces that for a map's keys.
fn required_parts(field: &Field, path: &str) -> Vec<String> {
    let parts: &[FieldRef] = match field.data_type() {
        DataType::Struct(fields) => fields,
        DataType::List(item) => std::slice::from_ref(item),
        DataType::Map(entry, _) => pair(entry).get(1..).unwrap_or_default(),
        _ => &[],
    };
    let within = parts.iter().flat_map(|part| required_parts(part, &format!("{path}.{}", part.name())));
    (!field.is_nullable()).then(|| path.to_owned()).into_iter().chain(within).collect()
}

/// In the order in which they are reported: a value that did not convert also looks like a NULL.
pub(crate) fn row_rules(metadata: &TableMetadata, spec: &ConformSpec) -> Vec<RowRule> {
    let rule = |rule, reason, columns, test| RowRule { rule, reason, columns, test };

    let columns = || metadata.columns.iter().enumerate();
    let mut rules = Vec::new();
    for (index, field) in columns().filter(|(index, _)| spec.filled_by[*index].is_some()) {
        let reason = conversion_reason(field, spec.exact.contains(&index));
        let has_calendar = field.data_type().is_temporal() && metadata.partition_columns.contains(&index);
        let reason = if has_calendar { reason + ", in the years 1 to 9999" } else { reason };
        rules.push(rule(Rule::Conversion, reason, vec![index], Test::Converts(index)));
    }
    for (index, planned) in &spec.generated {
        let Expression { name, sql, .. } = &planned.stored;
        let (reason, test) = match spec.filled_by[*index] {
            Some(_) => (format!("{name} must equal {sql}"), Test::Equals(*index, Arc::clone(&planned.expr))),
            None => (format!("{name} cannot hold the result of {sql}"), Test::Converts(*index)),
        };
        rules.push(rule(
            Rule::Generated,
            reason,
            spec.filled_by[*index].map(|_| *index).into_iter().chain(planned.columns()).collect(),
            test,
        ));
    }
    for (index, field) in
        columns().filter(|(index, field)| !required_parts(field, "").is_empty() && !spec.is_numbered(*index))
    {
        let reason = format!("column {} is NOT NULL", required_parts(field, field.name()).join(" or "));
        rules.push(rule(Rule::NotNull, reason, vec![index], Test::NotNull(index, Arc::clone(field))));
    }
    for (index, reason) in &spec.required {
        let required = Arc::new(Field::clone(&metadata.columns[*index]).with_nullable(false));
        rules.push(rule(Rule::NullKeys, reason.clone(), Vec::new(), Test::NotNull(*index, required)));
    }
    for check in spec.checks.iter().filter(|check| !spec.reads_identity(check)) {
        let reason = format!("{} requires {}", check.stored.name, check.stored.sql);
        rules.push(rule(Rule::Check, reason, check.columns(), Test::Holds(Arc::clone(&check.expr))));
    }
    rules
}

/// The rejection's reason for a value that does not fit `column`.
pub fn conversion_reason(column: &Field, is_key: bool) -> String {
    let name = column.name();
    let data_type = type_name(column.data_type());
    match is_key {
        true => format!("key column {name} takes only values that {data_type} holds exactly"),
        false => format!("column {name} takes only values that fit {data_type}"),
    }
}
