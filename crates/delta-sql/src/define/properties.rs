//! `TBLPROPERTIES`: which `delta.*` properties may be set, and the table features that they need.

use datafusion_insert_new::Result;
use delta_kernel::table_properties::TableProperties;
use insert_new_common::invalid;
use insert_new_common::names::{self, same};
use insert_new_delta::metadata::MetadataUpdate;
use itertools::Itertools;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use crate::grammar::{Grammar, Parsed};

/// Each with the features that it needs when it is on.
const PROPERTIES: [(&str, &[&str]); 22] = [
    ("delta.appendOnly", &["appendOnly"]),
    ("delta.autoOptimize.autoCompact", &[]),
    ("delta.autoOptimize.optimizeWrite", &[]),
    ("delta.checkpoint.writeStatsAsJson", &[]),
    ("delta.checkpoint.writeStatsAsStruct", &[]),
    ("delta.checkpointInterval", &[]),
    ("delta.checkpointPolicy", &["v2Checkpoint"]),
    ("delta.columnMapping.mode", &["columnMapping"]),
    ("delta.dataSkippingNumIndexedCols", &[]),
    ("delta.dataSkippingStatsColumns", &[]),
    ("delta.deletedFileRetentionDuration", &[]),
    ("delta.enableChangeDataFeed", &["changeDataFeed"]),
    ("delta.enableDeletionVectors", &["deletionVectors"]),
    ("delta.enableExpiredLogCleanup", &[]),
    ("delta.enableInCommitTimestamps", &["inCommitTimestamp"]),
    ("delta.enableRowTracking", &["rowTracking", "domainMetadata"]),
    ("delta.enableTypeWidening", &["typeWidening"]),
    ("delta.isolationLevel", &[]),
    ("delta.logRetentionDuration", &[]),
    ("delta.parquet.compression.codec", &[]),
    ("delta.setTransactionRetentionDuration", &[]),
    ("delta.targetFileSize", &[]),
];
const OFF: [&str; 3] = ["false", "none", "classic"];
/// Changing these later would mean rewriting the table's files, or recording from which version they apply.
const ONLY_AT_CREATION: [&str; 3] =
    ["delta.columnMapping.mode", "delta.enableInCommitTimestamps", "delta.enableRowTracking"];
/// What `'delta.feature.<name>' = 'supported'` can add.
const FEATURES: [&str; 10] = [
    "appendOnly",
    "changeDataFeed",
    "checkConstraints",
    "deletionVectors",
    "domainMetadata",
    "invariants",
    "timestampNtz",
    "typeWidening",
    "v2Checkpoint",
    "vacuumProtocolCheck",
];

pub type Assignment = (String, Option<String>);

/// `'a.b'` or `a.b`
pub fn name(parser: &mut Parser<'_>) -> Parsed<String> {
    let mut parts = vec![parser.name()?];
    while parser.consume_token(&Token::Period) {
        parts.push(parser.name()?);
    }
    Ok(parts.join("."))
}

/// `name [=] value`
pub fn assignment(parser: &mut Parser<'_>) -> Parsed<Assignment> {
    let name = name(parser)?;
    _ = parser.consume_token(&Token::Eq);
    let value = match &parser.peek_token_ref().token {
        Token::Number(..) => parser.next_token().to_string(),
        _ if parser.sees("true") || parser.sees("false") => parser.next_token().to_string().to_lowercase(),
        _ => parser.text()?,
    };
    Ok((name, Some(value)))
}

/// Checks the `delta.*` properties among `given`. `insertNew.*` is checked against the table's columns later.
pub fn update(given: Vec<Assignment>, is_new_table: bool) -> Result<MetadataUpdate> {
    if let Some((twice, _)) = given.iter().duplicates_by(|(name, _)| name.to_lowercase()).next() {
        return Err(invalid!("the property {twice} is given twice; keep one"));
    }
    let mut update = MetadataUpdate::default();
    for (name, value) in given {
        let lower = name.to_lowercase();
        if let Some(feature) = lower.strip_prefix("delta.feature.") {
            update.features.push(added_feature(feature, value.as_deref())?);
        } else if lower.starts_with("delta.constraints.") {
            return Err(invalid!(
                "{name} is a constraint; use ALTER TABLE ... ADD CONSTRAINT or DROP CONSTRAINT"
            ));
        } else if lower.starts_with("delta.") {
            set_delta_property(&mut update, &name, value, is_new_table)?;
        } else {
            update.properties.push((name, value));
        }
    }
    if update.features.contains(&"rowTracking") {
        for (property, column) in [("RowId", "row-id"), ("RowCommitVersion", "row-commit-version")] {
            let column = format!("_{column}-col-{}", uuid::Uuid::new_v4());
            update
                .properties
                .push((format!("delta.rowTracking.materialized{property}ColumnName"), Some(column)));
        }
    }
    Ok(update)
}

fn added_feature(name: &str, value: Option<&str>) -> Result<&'static str> {
    let known = FEATURES.into_iter().find(|feature| same(feature, name));
    let feature = known.ok_or_else(|| {
        invalid!("the table feature {name} cannot be added; {}", names::choices(name, FEATURES))
    })?;
    match value {
        Some(value) if same(value, "supported") || same(value, "enabled") => Ok(feature),
        _ => {
            Err(invalid!("a table feature cannot be removed; delta.feature.{feature} takes only 'supported'"))
        }
    }
}

fn set_delta_property(
    update: &mut MetadataUpdate,
    name: &str,
    value: Option<String>,
    is_new_table: bool,
) -> Result<()> {
    let Some((name, features)) = PROPERTIES.into_iter().find(|(known, _)| same(known, name)) else {
        let known = names::choices(name, PROPERTIES.map(|(known, _)| known));
        return Err(invalid!("the property {name} cannot be changed here; {known}"));
    };
    if !is_new_table && ONLY_AT_CREATION.contains(&name) {
        return Err(invalid!(
            "{name} can be chosen only in CREATE TABLE; copy the table with CREATE TABLE ... AS SELECT"
        ));
    }
    // Other readers compare these words exactly.
    let is_word = |value: &str| same(value, "true") || same(value, "false") || !features.is_empty();
    let value = value.map(|value| if is_word(&value) { value.to_lowercase() } else { value });
    if let Some(value) = &value {
        if !TableProperties::from([(name, value)]).unknown_properties.is_empty() {
            let example = match name {
                _ if name.ends_with("Duration") => "'interval 7 days'",
                "delta.checkpointPolicy" => "'classic' or 'v2'",
                "delta.columnMapping.mode" => "'none', 'name' or 'id'",
                "delta.dataSkippingStatsColumns" => "'id,day'",
                "delta.isolationLevel" => "'serializable'",
                "delta.parquet.compression.codec" => "'zstd'",
                "delta.checkpointInterval" | "delta.dataSkippingNumIndexedCols" | "delta.targetFileSize" => {
                    "'100'"
                }
                _ => "'true' or 'false'",
            };
            return Err(invalid!("'{value}' is not a value for {name}; give one such as {example}"));
        }
        update.features.extend(features.iter().filter(|_| !OFF.contains(&value.as_str())));
    }
    update.properties.push((name.to_owned(), value));
    Ok(())
}
