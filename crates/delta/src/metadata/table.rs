//! A table's `protocol` and `metaData` actions, parsed once for each version that changes them.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, SchemaRef};
use delta_kernel::engine::arrow_conversion::TryIntoArrow;
use delta_kernel::schema::StructType;
use delta_kernel::table_features::ColumnMappingMode;
use insert_new_common::{Result, invalid, names};
use itertools::Itertools;
use serde_json::{Map, Value, json};

use super::features::{lowest_protocol, unreadable_feature, unwritable_feature};
use super::identity::{HIGH_WATER_MARK, Identity};
use super::properties::{LAST_MAPPING_ID, Properties};
use super::schema::{
    SchemaEditor, all_fields, fields_at, holds_variant, path_in, physical_field, storable_type, working_type,
};
use super::text_types::{DECLARED_TEXT_TYPE, redeclared};
use super::widening::unsupported_change;
use crate::actions::{Metadata, Protocol};
use crate::store::TableRoot;

#[derive(Debug)]
pub struct TableMetadata {
    /// The columns as declared, with their nullability. They leave out high-water marks, which move with each load.
    pub columns: Fields,
    /// Indexes into `columns`.
    pub partition_columns: Vec<usize>,
    /// The columns as data files name them, in the working layout.
    pub(crate) physical: Fields,
    pub(crate) mapping: ColumnMappingMode,
    pub identities: Vec<Identity>,
    /// The columns that are variants or hold one. Arrow shows a variant as a plain struct.
    pub variants: Vec<usize>,
    pub properties: Properties,
    pub protocol: Protocol,
    pub action: Metadata,
}

impl TableMetadata {
    /// Refuses a table that we cannot read. See also [`require_writable`](Self::require_writable).
    pub(crate) fn new(table: &TableRoot, protocol: Protocol, action: Metadata) -> Result<Self> {
        if let Some(feature) = unreadable_feature(&protocol) {
            return Err(table.unsupported(feature));
        }
        let unreadable =
            |error: String| table.damaged(format!("the schema in its log cannot be read ({error})"));
        let schema: StructType =
            serde_json::from_str(&action.schema_string).map_err(|error| unreadable(error.to_string()))?;
        let variants = schema.fields().positions(|field| holds_variant(field.data_type())).collect();
        let schema: Schema = (&schema).try_into_arrow().map_err(|error| unreadable(format!("{error}")))?;
        if let Some(change) = all_fields(&schema.fields).into_iter().find_map(unsupported_change) {
            return Err(table.unsupported(change));
        }

        let properties = Properties::new(&action.configuration);
        let maps = protocol.min_reader_version == 2 || protocol.lists("columnMapping");
        let mapping = if maps { properties.mapping } else { ColumnMappingMode::None };
        let partition_column = |name: &String| {
            names::position(schema.fields.iter().map(|field| field.name()), name)
                .ok_or_else(|| unreadable(format!("it lacks the partition column {name}")))
        };
        let mapped = mapping != ColumnMappingMode::None;
        let identities =
            schema.fields.iter().enumerate().filter_map(|(column, field)| Identity::of(column, field));
        let without_mark = |field: &FieldRef| {
            let mut field = Field::clone(field);
            field.metadata_mut().remove(HIGH_WATER_MARK);
            field
        };
        Ok(Self {
            partition_columns: action.partition_columns.iter().map(partition_column).try_collect()?,
            physical: schema.fields.iter().map(|field| physical_field(field, mapped)).collect(),
            identities: identities.collect::<Result<_, _>>().map_err(unreadable)?,
            columns: schema.fields.iter().map(without_mark).collect(),
            variants,
            mapping,
            properties,
            protocol,
            action,
        })
    }

    /// Refuses a table with a writer feature or a column type that we do not support.
    pub fn require_writable(&self, table: &TableRoot) -> Result<()> {
        if let Some(feature) = unwritable_feature(&self.protocol) {
            return Err(table.unsupported(feature));
        }
        for field in all_fields(&self.columns) {
            let name = field.name();
            let data_type = field.data_type();
            if !data_type.is_nested()
                && !data_type.is_null()
                && storable_type(data_type).as_ref() != Some(data_type)
            {
                return Err(table.unsupported(format!("the type {data_type} in column {name}")));
            }
        }
        Ok(())
    }

    /// A new table. The columns' types come from [`storable_type`].
    pub fn create(table: &TableRoot, columns: Fields, partition_columns: Vec<String>) -> Result<Self> {
        let protocol = lowest_protocol(timestamp_ntz_among(&columns).is_some());
        let schema = SchemaEditor { last_id: None }.data_type(&DataType::Struct(columns));
        let rest = Map::from_iter([
            ("format".to_owned(), json!({ "provider": "parquet", "options": {} })),
            ("createdTime".to_owned(), chrono::Utc::now().timestamp_millis().into()),
        ]);
        let id = uuid::Uuid::new_v4().to_string();
        let configuration = HashMap::new();
        let action =
            Metadata { id, schema_string: schema.to_string(), partition_columns, configuration, rest };
        Self::new(table, protocol, action)
    }

    /// This table with the columns and struct fields that only `wanted` has. Itself if there are none.
    pub fn extended(self: &Arc<Self>, table: &TableRoot, wanted: Fields) -> Result<Arc<Self>> {
        let mut action = self.action.clone();
        let stored: Value = serde_json::from_str(&action.schema_string).map_err(|e| table.damaged(e))?;
        let last_id = action.configuration.get(LAST_MAPPING_ID).and_then(|id| id.parse().ok());
        let mut editor =
            SchemaEditor { last_id: last_id.filter(|_| self.mapping != ColumnMappingMode::None) };
        let mut schema = stored.clone();
        editor.extend(&mut schema, &DataType::Struct(wanted));
        if schema == stored {
            return Ok(Arc::clone(self));
        }
        if editor.last_id.is_none() && self.mapping != ColumnMappingMode::None {
            return Err(table.damaged(format!("it maps columns but lacks {LAST_MAPPING_ID}")));
        }
        action.schema_string = schema.to_string();
        action.configuration.extend(editor.last_id.map(|id| (LAST_MAPPING_ID.to_owned(), id.to_string())));
        let columns = Self::new(table, self.protocol.clone(), action.clone())?.columns;
        for (at, (column, before)) in columns.iter().zip(&self.columns).enumerate() {
            if let Some(declared) = redeclared(column).filter(|_| column != before) {
                schema["fields"][at]["metadata"][DECLARED_TEXT_TYPE] = declared.into();
            }
        }
        action.schema_string = schema.to_string();
        let extended = Self::new(table, self.protocol.clone(), action)?;
        extended.require_usable(self)?;
        match timestamp_ntz_among(&extended.columns) {
            Some(column) if !self.protocol.lists("timestampNtz") => Err(invalid!(
                "the new column {column} is a timestamp without a zone, which would raise the table's protocol; \
                 cast it to TIMESTAMPTZ, or raise it first with \
                 ALTER TABLE ... SET TBLPROPERTIES ('delta.feature.timestampNtz' = 'supported')"
            )),
            _ => Ok(Arc::new(extended)),
        }
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.columns.iter().map(|field| field.name())
    }

    pub fn partition_names(&self) -> Vec<&String> {
        self.partition_columns.iter().map(|&column| self.columns[column].name()).collect()
    }

    /// The table's columns as a statement holds them: see [`working_type`].
    pub fn row_schema(&self) -> SchemaRef {
        let field =
            |declared: &FieldRef| Field::new(declared.name(), working_type(declared.data_type()), true);
        Arc::new(Schema::new(self.columns.iter().map(field).collect_vec()))
    }

    /// The name that data files give a column, which a rename leaves as it is.
    pub fn physical_name(&self, column: usize) -> &str {
        self.physical[column].name()
    }

    pub fn table_id(&self) -> &str {
        &self.action.id
    }

    pub fn configuration(&self) -> &HashMap<String, String> {
        &self.action.configuration
    }

    /// A property whose name ignores letter case.
    pub fn property(&self, wanted: &str) -> Option<&String> {
        self.configuration().iter().find(|(name, _)| names::same(name, wanted)).map(|(_, value)| value)
    }

    /// Refuses to compare a binary partition column, since writers encode its values in different ways.
    pub fn require_comparable<'a>(
        &self,
        table: &TableRoot,
        mut columns: impl Iterator<Item = &'a usize>,
    ) -> Result<()> {
        let is_binary = |column: usize| *self.columns[column].data_type() == DataType::Binary;
        match columns.find(|&&column| is_binary(column) && self.partition_columns.contains(&column)) {
            Some(&column) => Err(table.unsupported(format!(
                "the binary partition column {} as a key or a compared column",
                self.columns[column].name()
            ))),
            None => Ok(()),
        }
    }

    pub fn maps_columns(&self) -> bool {
        self.mapping != ColumnMappingMode::None
    }

    pub fn writes_deletion_vectors(&self) -> bool {
        self.properties.deletion_vectors && self.protocol.lists("deletionVectors")
    }

    /// Whether a row that is copied or updated must keep its row id.
    pub fn preserves_row_ids(&self) -> bool {
        self.properties.row_id_columns.is_some() && self.protocol.lists("rowTracking")
    }

    /// The positions of a column and of the struct fields below it, and their names in the log's statistics.
    pub fn find_path(&self, names: &[String]) -> Option<(Vec<usize>, Vec<String>)> {
        let positions = path_in(&self.columns, names)?;
        let physical =
            fields_at(&self.physical, &positions).iter().map(|field| field.name().clone()).collect();
        Some((positions, physical))
    }

    /// The inverse of [`find_path`](Self::find_path).
    pub fn find_physical_path(&self, physical: &[String]) -> Option<(Vec<usize>, Vec<String>)> {
        let positions = path_in(&self.physical, physical)?;
        let names = fields_at(&self.columns, &positions).iter().map(|field| field.name().clone()).collect();
        Some((positions, names))
    }

    /// Whether data files hold the partition columns too.
    pub(crate) fn materializes_partitions(&self) -> bool {
        self.protocol.lists("materializePartitionColumns") || self.properties.partitions_in_files
    }

    /// Whether rows that were validated and written for `other` are valid for this table too.
    pub fn is_write_compatible(&self, other: &Self) -> bool {
        self.columns == other.columns
            && self.physical == other.physical
            && self.partition_columns == other.partition_columns
            && self.checks() == other.checks()
            && self.materializes_partitions() == other.materializes_partitions()
    }

    /// What differs from `earlier`, in words.
    pub fn changes_since(&self, earlier: &Self) -> String {
        let changes = [
            ("schema", self.columns != earlier.columns),
            ("partitioning", self.action.partition_columns != earlier.action.partition_columns),
            ("constraints", self.checks() != earlier.checks()),
            ("protocol", self.protocol != earlier.protocol),
        ];
        let changed = changes.iter().filter(|(_, changed)| *changed).map(|(part, _)| part).join(" and ");
        format!("another writer changed its {}", if changed.is_empty() { "properties" } else { &changed })
    }
}

impl PartialEq for TableMetadata {
    fn eq(&self, other: &Self) -> bool {
        self.protocol == other.protocol && self.action == other.action
    }
}

pub(crate) fn timestamp_ntz_among(columns: &Fields) -> Option<&String> {
    let is_ntz = |field: &&Field| matches!(field.data_type(), DataType::Timestamp(_, None));
    all_fields(columns).into_iter().find(is_ntz).map(Field::name)
}
