//! Resolves the clauses that name or compute columns.

use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, ParamValues};
use datafusion::logical_expr::Expr;
use datafusion::physical_plan::PhysicalExpr;
use insert_new_common::invalid;
use insert_new_common::names;
use insert_new_delta::expression::RowExpressions;
use insert_new_delta::log::Table;
use insert_new_delta::metadata::TableMetadata;
use insert_new_delta::write::{ConformSpec, evolved_metadata, new_metadata};
use itertools::Itertools;

use super::request::{Item, Request};
use crate::key_columns::{
    has_values, named_or_primary_key, primary_key, require_pinned_keys, require_values,
};
use crate::policy::{NullKeys, Policy, SchemaEvolution};
use crate::{Error, Result};

/// The expressions of `SEQUENCE BY` or `RETURNING`.
pub fn clause_expressions(
    clause: &str,
    items: &[Item],
    params: Option<&ParamValues>,
    row: &RowExpressions<'_>,
) -> Result<Vec<Expr>> {
    let mut expressions = Vec::new();
    for item in items {
        match item {
            Item::AllColumns => expressions.extend(row.columns().into_iter().map(Expr::Column)),
            Item::Sql(sql) => expressions.push(row.plan_sql(sql.as_ref().clone())?),
            Item::Expr(expr) => expressions.push(Expr::clone(expr)),
        }
    }
    let bind = |expr| match (expr, params) {
        (Expr::Column(column), _) => {
            Ok(Transformed::yes(Expr::Column(Column::from_name(row.spelling(&column.name)))))
        }
        (Expr::Placeholder(placeholder), Some(params)) => {
            let (value, metadata) = params.get_placeholders_with_values(&placeholder.id)?.into_inner();
            Ok(Transformed::yes(Expr::Literal(value, metadata)))
        }
        (
            Expr::AggregateFunction(_)
            | Expr::WindowFunction(_)
            | Expr::ScalarSubquery(_)
            | Expr::InSubquery(_)
            | Expr::Exists(_)
            | Expr::Unnest(_),
            _,
        ) => Err(invalid!(
            "{clause} sees one row at a time, so it takes no aggregate, window, subquery or unnest"
        )
        .into()),
        (other, _) => Ok(Transformed::no(other)),
    };
    expressions.into_iter().map(|expr| Ok(expr.transform_up(bind)?.data)).collect()
}

pub(super) fn sequence_by(
    request: &Request,
    metadata: &TableMetadata,
    spec: &ConformSpec,
    row: &RowExpressions<'_>,
) -> Result<Vec<Arc<dyn PhysicalExpr>>> {
    let sequence = clause_expressions("SEQUENCE BY", &request.sequence_by, request.params.as_ref(), row)?;
    let varies = |column: &&Column| {
        names::position(metadata.names(), &column.name).is_none_or(|at| has_values(metadata, spec, at))
    };
    if let Some(constant) =
        sequence.iter().find(|expr| !expr.is_volatile() && !expr.column_refs().iter().any(varies))
    {
        return Err(invalid!(
            "SEQUENCE BY {} is the same for every row; name a column that the query supplies",
            constant.human_display()
        ));
    }
    sequence.into_iter().map(|expr| row.physical(expr)).collect()
}

pub(super) fn requested_keys(
    request: &Request,
    metadata: &TableMetadata,
    spec: &ConformSpec,
) -> Result<Vec<usize>> {
    let clause = if request.is_on_conflict { "ON CONFLICT" } else { "KEYS" };
    let keys = named_or_primary_key(clause, &request.keys, metadata)?;
    require_values(&keys, metadata, spec)?;
    require_pinned_keys(clause, &keys, metadata)?;
    Ok(keys)
}

/// The columns in which a NULL makes a row invalid, each with the reason.
pub(super) fn required_columns(
    request: &Request,
    metadata: &TableMetadata,
    policy: &Policy,
    keys: &[usize],
    spec: &ConformSpec,
) -> Result<Vec<(usize, String)>> {
    let name = |column: usize| metadata.columns[column].name();
    let primary = primary_key(metadata)?;
    let is_stated = request.options.iter().any(|(option, _)| names::same(option, "null_keys"));
    if is_stated && policy.null_keys == NullKeys::Match && keys.iter().all(|key| primary.contains(key)) {
        return Err(invalid!(
            "null_keys = 'match' has no effect, since a primary key takes no NULL; leave it out"
        ));
    }
    let rejected = keys.iter().filter(|_| policy.null_keys == NullKeys::Reject);
    let rejected =
        rejected.map(|&key| (key, format!("key column {} is NULL, and null_keys = 'reject'", name(key))));
    // An identity column gets its values only when the rows are written.
    let primary =
        primary.into_iter().filter(|&key| spec.identities.iter().all(|identity| identity.column != key));
    Ok(rejected
        .chain(primary.map(|key| (key, format!("column {} of the primary key is NULL", name(key)))))
        .collect())
}

/// The supplied columns by which two rows with one key can differ.
pub(super) fn compared_columns(
    request: &Request,
    metadata: &TableMetadata,
    policy: &Policy,
    keys: &[usize],
    spec: &ConformSpec,
) -> Result<Vec<usize>> {
    let columns = metadata.names().collect_vec();
    // The session's `ignore_columns` applies to many tables, so only the statement's must name real columns.
    if request.options.iter().any(|(name, _)| names::same(name, "ignore_columns")) {
        names::lookup("ignore_columns", &policy.ignore_columns, &columns)?;
    }
    if let Some(&key) = keys.iter().find(|&&key| policy.ignores(columns[key])) {
        return Err(invalid!("ignore_columns names the key {}; a key is always compared", columns[key]));
    }
    let compares = |column: &usize| {
        spec.filled_by[*column].is_some() && !keys.contains(column) && !policy.ignores(columns[*column])
    };
    Ok((0..columns.len()).filter(compares).collect())
}

/// The table as the statement will leave it: as it is, newly created, or with more columns.
pub(super) fn resulting_metadata(
    request: &Request,
    table: &Table,
    existing: Option<&Arc<TableMetadata>>,
    source: &Schema,
    evolution: SchemaEvolution,
) -> Result<Arc<TableMetadata>> {
    let Some(existing) = existing else {
        return match evolution {
            SchemaEvolution::Reject => Err(Error::invalid_target(format!(
                "there is no table at '{table}', and schema_evolution = 'reject' never creates one; check the path"
            ))),
            _ => new_metadata(table, source, request.partitioned_by.as_deref().unwrap_or_default()),
        };
    };
    let actual = existing.partition_names();
    if let Some(asked) = &request.partitioned_by
        && !(asked.len() == actual.len() && asked.iter().zip(&actual).all(|(a, b)| names::same(a, b)))
    {
        let actual = match actual.is_empty() {
            true => "not partitioned".to_owned(),
            false => format!("partitioned by ({})", actual.iter().join(", ")),
        };
        return Err(invalid!(
            "PARTITIONED BY ({}) disagrees with the table, which is {actual}; leave it out",
            asked.join(", ")
        ));
    }
    match evolution {
        SchemaEvolution::Additive => evolved_metadata(table, existing, source),
        _ => Ok(Arc::clone(existing)),
    }
}
