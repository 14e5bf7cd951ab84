//! Changes to a table's definition that a statement asks for by name.

use std::sync::Arc;

use arrow::datatypes::{DataType, Fields};
use serde_json::Value;

use super::definition::LAST_MAPPING_ID;
use super::schema::SchemaEditor;
use super::{Definition, Table};
use crate::{Result, names};

/// What `CREATE TABLE` or `ALTER TABLE` declares.
#[derive(Debug, Default)]
pub struct Revision {
    /// Columns to add, with their nullability and metadata.
    pub columns: Fields,
    /// Properties to set or, without a value, to remove.
    pub properties: Vec<(String, Option<String>)>,
    /// Table features that the protocol must have.
    pub features: Vec<&'static str>,
}

impl Definition {
    /// This table as `revision` leaves it. Only a table without files may begin to map columns.
    pub fn revised(&self, table: &Table, revision: &Revision) -> Result<Arc<Self>> {
        let (mut protocol, mut metadata) = (self.protocol.clone(), self.metadata.clone());
        revision.features.iter().for_each(|feature| protocol.require(feature));
        for (name, value) in &revision.properties {
            // The names that mean something to us ignore letter case, so one spelling must replace another.
            let folds = ["delta.", "insertnew."].iter().any(|prefix| name.to_lowercase().starts_with(prefix));
            metadata
                .configuration
                .retain(|stored, _| stored != name && !(folds && names::same(stored, name)));
            metadata.configuration.extend(value.clone().map(|value| (name.clone(), value)));
        }
        if revision.features.contains(&"columnMapping") {
            let mut editor = SchemaEditor { last_id: Some(0) };
            metadata.schema_string = editor.data_type(&DataType::Struct(self.columns.clone())).to_string();
            metadata
                .configuration
                .extend(editor.last_id.map(|id| (LAST_MAPPING_ID.to_owned(), id.to_string())));
        }
        let revised = Arc::new(Self::new(table, protocol, metadata)?);
        match revision.columns.is_empty() {
            true => Ok(revised),
            false => revised.extended(table, revision.columns.clone())?.annotated(table, &revision.columns),
        }
    }

    fn annotated(&self, table: &Table, columns: &Fields) -> Result<Arc<Self>> {
        let mut metadata = self.metadata.clone();
        let mut schema: Value =
            serde_json::from_str(&metadata.schema_string).map_err(|e| table.damaged(e))?;
        for stored in schema["fields"].as_array_mut().into_iter().flatten() {
            let Some(column) = columns.iter().find(|column| stored["name"] == **column.name()) else {
                continue;
            };
            stored["nullable"] = column.is_nullable().into();
            for (key, value) in column.metadata() {
                stored["metadata"][key] = value.as_str().into();
            }
        }
        metadata.schema_string = schema.to_string();
        Self::new(table, self.protocol.clone(), metadata).map(Arc::new)
    }
}
