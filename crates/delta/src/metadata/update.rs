//! Explicit changes to a table's columns, properties and features.

use std::sync::Arc;

use arrow::datatypes::{DataType, Fields};
use insert_new_common::{Result, names};
use serde_json::Value;

use super::properties::{LAST_MAPPING_ID, outlives_restore};
use super::schema::SchemaEditor;
use super::table::TableMetadata;
use crate::actions::Metadata;
use crate::store::TableRoot;

/// What `CREATE TABLE` or `ALTER TABLE` declares.
#[derive(Debug, Default)]
pub struct MetadataUpdate {
    /// Columns to add, with their nullability and field metadata.
    pub columns: Fields,
    /// A column or a struct field, by its positions, to rename or, without a name, to drop.
    pub renamed: Option<(Vec<usize>, Option<String>)>,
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
        if let Some((path, name)) = &update.renamed {
            self.rename(&mut action, path, name.as_deref())
                .ok_or_else(|| table.damaged("its schema cannot be edited"))?;
        }
        if update.features.contains(&"columnMapping") {
            let mut editor = SchemaEditor { last_id: Some(0) };
            action.schema_string = editor.data_type(&DataType::Struct(self.columns.clone())).to_string();
            action
                .configuration
                .extend(editor.last_id.map(|id| (LAST_MAPPING_ID.to_owned(), id.to_string())));
        }
        let mut updated = Arc::new(Self::new(table, protocol, action)?);
        if !update.columns.is_empty() {
            updated = updated.extended(table, update.columns.clone())?.annotated(table, &update.columns)?;
        }
        updated.require_usable(self).map(|()| updated)
    }

    fn rename(&self, action: &mut Metadata, path: &[usize], name: Option<&str>) -> Option<()> {
        let (&last, parents) = path.split_last()?;
        let mut schema: Value = serde_json::from_str(&action.schema_string).ok()?;
        let parent = parents.iter().fold(&mut schema, |parent, &at| &mut parent["fields"][at]["type"]);
        let fields = parent["fields"].as_array_mut()?;
        match name {
            Some(name) => fields.get_mut(last)?["name"] = name.into(),
            None => drop(fields.remove(last)),
        }
        if let Some(at) = self.partition_columns.iter().position(|column| path == [*column]) {
            name?.clone_into(&mut action.partition_columns[at]);
        }
        action.schema_string = schema.to_string();
        Some(())
    }

    /// This table with the schema and the properties that it had `earlier`. No protocol, id or high-water mark
    /// goes back, since a later column or row would then repeat an earlier one's.
    pub fn restored(&self, table: &TableRoot, earlier: &Self) -> Result<Arc<Self>> {
        let mut protocol = self.protocol.clone();
        earlier.features().iter().for_each(|feature| protocol.require(feature));
        let mut action = earlier.action.clone();
        action.configuration.retain(|name, _| !outlives_restore(name));
        action
            .configuration
            .extend(self.configuration().clone().into_iter().filter(|(name, _)| outlives_restore(name)));
        Arc::new(Self::new(table, protocol, action)?).with_high_water_marks_of(table, self)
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
                // Arrow holds all metadata as text, but these are numbers and booleans in the log.
                let typed = serde_json::from_str(value).ok().filter(|_| key.starts_with("delta.identity."));
                stored["metadata"][key] = typed.unwrap_or_else(|| value.as_str().into());
            }
        }
        action.schema_string = schema.to_string();
        Self::new(table, self.protocol.clone(), action).map(Arc::new)
    }
}
