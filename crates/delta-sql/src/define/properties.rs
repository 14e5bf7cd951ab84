//! `TBLPROPERTIES`, and the table features that a statement may add.

use datafusion_insert_new::Result;
use insert_new_common::invalid;
use insert_new_common::names::{self, same};
use insert_new_delta::metadata::properties::{PropertyChange, ROW_ID_COLUMNS};
use insert_new_delta::metadata::{CONSTRAINT_PREFIX, MetadataUpdate};
use itertools::Itertools;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use crate::grammar::{Grammar, Parsed};

/// What `'delta.feature.<name>' = 'supported'` can add.
const FEATURES: [&str; 14] = [
    "allowColumnDefaults",
    "appendOnly",
    "changeDataFeed",
    "checkConstraints",
    "deletionVectors",
    "domainMetadata",
    "generatedColumns",
    "identityColumns",
    "invariants",
    "materializePartitionColumns",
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
        } else if lower.starts_with(CONSTRAINT_PREFIX) {
            return Err(invalid!(
                "{name} is a constraint; use ALTER TABLE ... ADD CONSTRAINT or DROP CONSTRAINT"
            ));
        } else if lower.starts_with("delta.") {
            let change = PropertyChange::new(&name, value.as_deref(), is_new_table)?;
            update.features.extend(change.features);
            update.properties.push((change.name.to_owned(), change.value));
        } else {
            update.properties.push((name, value));
        }
    }
    if update.features.contains(&"rowTracking") {
        for (property, column) in ROW_ID_COLUMNS.into_iter().zip(["row-id", "row-commit-version"]) {
            update
                .properties
                .push((property.to_owned(), Some(format!("_{column}-col-{}", uuid::Uuid::new_v4()))));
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
