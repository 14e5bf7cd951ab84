//! An error as JSON, for programs.

use serde_json::{Map, Value, json};

use crate::{ColumnValue, Error, RejectedRow};

/// The error's `code`, `message` and `retryable`, and each fact that its kind has.
pub fn error_json(error: &Error) -> Value {
    let mut object = match error {
        Error::Syntax { line, column, .. } => json!({ "line": line, "column": column }),
        Error::UnsupportedFeature { table, feature } => json!({ "table": table, "feature": feature }),
        Error::Rejected(rejection) => json!({
            "table": rejection.table,
            "rule": rejection.rule.code(),
            "reason": rejection.reason,
            "rows": rejection.rows,
            "examples": Vec::from_iter(rejection.examples.iter().map(example)),
        }),
        Error::InvalidFile { file, line, .. } => json!({ "file": file, "line": line }),
        Error::DamagedTable { table, .. } => json!({ "table": table }),
        Error::TableChanged { table, cause, .. } => {
            json!({ "table": table, "cause": cause.as_deref().map(error_json) })
        }
        Error::OutcomeUnknown { table, version, .. } => json!({ "table": table, "version": version }),
        Error::AfterCommit { version, cause } => json!({ "version": version, "cause": error_json(cause) }),
        Error::Worker { address, .. } => json!({ "worker": address }),
        _ => json!({}),
    };
    object["code"] = error.code().into();
    object["message"] = error.to_string().into();
    object["retryable"] = error.is_transient().into();
    object
}

fn example(row: &RejectedRow) -> Value {
    let values = |values: &[ColumnValue]| {
        Map::from_iter(values.iter().map(|value| (value.column.clone(), value.value.as_str().into())))
    };
    json!({ "key": values(&row.key), "incoming": values(&row.incoming), "stored": values(&row.stored) })
}
