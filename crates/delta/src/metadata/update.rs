//! Explicit changes to a table's columns, properties and features.

use std::sync::Arc;

use arrow::datatypes::{DataType, Fields};
use insert_new_common::{Result, names};
use serde_json::Value;

use super::schema::SchemaEditor;
use super::table::{LAST_MAPPING_ID, TableMetadata};
use crate::store::TableRoot;

/// What `CREATE TABLE` or `ALTER TABLE` declares.
#[derive(Debug, Default)]
pub struct MetadataUpdate {
    /// Columns to add, with their nullability and field metadata.
    pub columns: Fields,
    /// Properties to set or, without a value, to remove.
    pub properties: Vec<(String, Option<String>)>,
    /// Table features that the protocol must have.
    pub features: Vec<&'static str>,
}

impl TableMetadata {
    /// This table as `update` leaves it. Only a table without files may begin to map columns.
    pub fn updated(&self, table: &TableRoot, update: &MetadataUpdate) -> Result<Arc<Self>> {
        let mut protocol = self.protocol.clone();
        let mut action = self.action.clone();
        update.features.iter().for_each(|feature| protocol.require(feature));
        for (name, value) in &update.properties {
            // `delta.*` and `insertNew.*` names ignore letter case, so a new spelling replaces the old one.
            let ignores_case =
                ["delta.", "insertnew."].iter().any(|prefix| name.to_lowercase().starts_with(prefix));
            action
                .configuration
                .retain(|stored, _| stored != name && !(ignores_case && names::same(stored, name)));
            action.configuration.extend(value.clone().map(|value| (name.clone(), value)));
        }
        if update.features.contains(&"columnMapping") {
            let mut editor = SchemaEditor { last_id: Some(0) };
            action.schema_string = editor.data_type(&DataType::Struct(self.columns.clone())).to_string();
            action
                .configuration
                .extend(editor.last_id.map(|id| (LAST_MAPPING_ID.to_owned(), id.to_string())));
        }
        let updated = Arc::new(Self::new(table, protocol, action)?);
        match update.columns.is_empty() {
            true => Ok(updated),
            false => updated.extended(table, update.columns.clone())?.annotated(table, &update.columns),
        }
    }

    fn annotated(&self, table: &TableRoot, columns: &Fields) -> Result<Arc<Self>> {
        let mut action = self.action.clone();
        let mut schema: Value = serde_json::from_str(&action.schema_string).map_err(|e| table.damaged(e))?;
        for stored in schema["fields"].as_array_mut().into_iter().flatten() {
            let Some(column) = columns.iter().find(|column| stored["name"] == **column.name()) else {
                continue;
            };
            stored["nullable"] = column.is_nullable().into();
            for (key, value) in column.metadata() {
                stored["metadata"][key] = value.as_str().into();
            }
        }
        action.schema_string = schema.to_string();
        Self::new(table, self.protocol.clone(), action).map(Arc::new)
    }
}
