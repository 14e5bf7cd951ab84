//! What a table is, apart from its rows: schema, partitioning, constraints, properties, protocol.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields, Schema};
use delta_kernel::engine::arrow_conversion::TryIntoArrow;
use delta_kernel::schema::StructType;
use delta_kernel::table_features::ColumnMappingMode;
use delta_kernel::table_properties::TableProperties;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::actions::{Metadata, Protocol};
use super::schema::{SchemaEditor, all_fields, physical_field};
use super::{Table, features, storable_type, widening};
use crate::error::invalid;
use crate::{Result, names};

pub(super) const LAST_MAPPING_ID: &str = "delta.columnMapping.maxColumnId";

#[derive(Debug)]
pub(crate) struct Definition {
    /// The columns as declared, with their nullability.
    pub columns: Fields,
    /// Indexes into `columns`.
    pub partition_columns: Vec<usize>,
    /// The columns as data files name them, in the working layout.
    pub(super) physical: Fields,
    pub(super) mapping: ColumnMappingMode,
    pub(super) properties: TableProperties,
    pub(super) protocol: Protocol,
    pub(super) metadata: Metadata,
}

/// A condition that every row must meet, in Spark's SQL.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Expression {
    /// Such as `CHECK constraint small_id`.
    pub name: String,
    pub sql: String,
}

impl Definition {
    /// Refuses a table that needs a feature which we cannot honour.
    pub(super) fn new(table: &Table, protocol: Protocol, metadata: Metadata) -> Result<Self> {
        if let Some(feature) = features::unsupported(&protocol) {
            return Err(table.unsupported(feature));
        }
        let unreadable =
            |error: String| table.damaged(format!("the schema in its log cannot be read ({error})"));
        if metadata.schema_string.contains(r#"ype":"variant""#) {
            return Err(table.unsupported("a variant column (variantType)"));
        }
        let schema: StructType =
            serde_json::from_str(&metadata.schema_string).map_err(|error| unreadable(error.to_string()))?;
        let schema: Schema = (&schema).try_into_arrow().map_err(|error| unreadable(format!("{error}")))?;
        for field in all_fields(&schema.fields) {
            if field.metadata().keys().any(|key| key.starts_with("delta.identity.")) {
                return Err(
                    table.unsupported(format!("the identity column {} (identityColumns)", field.name()))
                );
            }
            if let Some(change) = widening::unsupported_change(field) {
                return Err(table.unsupported(change));
            }
            if !field.data_type().is_nested()
                && storable_type(field.data_type()).as_ref() != Some(field.data_type())
            {
                return Err(table.unsupported(format!(
                    "the type {} in column {}",
                    field.data_type(),
                    field.name()
                )));
            }
        }
        let properties = TableProperties::from(&metadata.configuration);
        let maps = protocol.min_reader_version == 2 || protocol.lists("columnMapping");
        let mapping = properties.column_mapping_mode.filter(|_| maps).unwrap_or(ColumnMappingMode::None);
        let partition_column = |name: &String| {
            names::position(schema.fields.iter().map(|field| field.name()), name)
                .ok_or_else(|| unreadable(format!("it lacks the partition column {name}")))
        };
        let mapped = mapping != ColumnMappingMode::None;
        Ok(Self {
            partition_columns: metadata.partition_columns.iter().map(partition_column).try_collect()?,
            physical: schema.fields.iter().map(|field| physical_field(field, mapped)).collect(),
            columns: schema.fields,
            mapping,
            properties,
            protocol,
            metadata,
        })
    }

    /// A new table. The columns' types come from [`storable_type`].
    pub fn create(table: &Table, columns: Fields, partition_columns: Vec<String>) -> Result<Self> {
        let protocol = features::lowest_protocol(timestamp_ntz_among(&columns).is_some());
        let schema = SchemaEditor { last_id: None }.data_type(&DataType::Struct(columns));
        let rest = Map::from_iter([
            ("format".to_owned(), json!({ "provider": "parquet", "options": {} })),
            ("createdTime".to_owned(), chrono::Utc::now().timestamp_millis().into()),
        ]);
        let id = uuid::Uuid::new_v4().to_string();
        let configuration = HashMap::new();
        let metadata =
            Metadata { id, schema_string: schema.to_string(), partition_columns, configuration, rest };
        Self::new(table, protocol, metadata)
    }

    /// This table with the columns and struct fields that only `wanted` has. Itself if there are none.
    pub fn extended(self: &Arc<Self>, table: &Table, wanted: Fields) -> Result<Arc<Self>> {
        let mut metadata = self.metadata.clone();
        let stored: Value = serde_json::from_str(&metadata.schema_string).map_err(|e| table.damaged(e))?;
        let last_id = metadata.configuration.get(LAST_MAPPING_ID).and_then(|id| id.parse().ok());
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
        metadata.schema_string = schema.to_string();
        metadata.configuration.extend(editor.last_id.map(|id| (LAST_MAPPING_ID.to_owned(), id.to_string())));
        let extended = Self::new(table, self.protocol.clone(), metadata)?;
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

    /// The name that data files give a column, which a rename leaves as it is.
    pub fn physical_name(&self, column: usize) -> &str {
        self.physical[column].name()
    }

    pub fn table_id(&self) -> &str {
        &self.metadata.id
    }

    pub fn configuration(&self) -> &HashMap<String, String> {
        &self.metadata.configuration
    }

    /// CHECK constraints, invariants, and the lengths of CHAR and VARCHAR columns.
    pub fn checks(&self) -> Vec<Expression> {
        let constraints = self.configuration().iter().sorted().filter_map(|(key, sql)| {
            let name = key.to_lowercase().strip_prefix("delta.constraints.")?.to_owned();
            Some(Expression { name: format!("CHECK constraint {name}"), sql: sql.clone() })
        });
        let invariants = all_fields(&self.columns).into_iter().filter_map(|field| {
            let stored = field.metadata().get("delta.invariants")?;
            let parsed: Value = serde_json::from_str(stored).unwrap_or_default();
            // One that cannot be read goes on as it is, and is refused when it fails to parse.
            let sql = parsed["expression"]["expression"].as_str().unwrap_or(stored).to_owned();
            Some(Expression { name: format!("invariant of column {}", field.name()), sql })
        });
        let lengths = self.columns.iter().filter_map(|field| {
            let declared = field.metadata().get("__CHAR_VARCHAR_TYPE_STRING")?;
            let length = declared.trim_start_matches("var").strip_prefix("char(")?.strip_suffix(')')?;
            let column = format!("`{}`", field.name().replace('`', "``"));
            let sql = format!("{column} IS NULL OR character_length({column}) <= {length}");
            Some(Expression { name: format!("{declared} of column {}", field.name()), sql })
        });
        constraints.chain(invariants).chain(lengths).collect()
    }

    pub fn generation(&self, column: usize) -> Option<Expression> {
        let field = &self.columns[column];
        let sql = field.metadata().get("delta.generationExpression")?.clone();
        Some(Expression { name: format!("generated column {}", field.name()), sql })
    }

    /// Writers spell binary partition values in different ways, so the stored ones cannot be known.
    pub fn require_comparable<'a>(
        &self,
        table: &Table,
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

    pub fn has_default(&self, column: usize) -> bool {
        self.columns[column].metadata().contains_key("CURRENT_DEFAULT")
    }

    /// Whether rows checked and written for `other` are just as right for this table.
    pub fn takes_rows_like(&self, other: &Self) -> bool {
        self.columns == other.columns
            && self.physical == other.physical
            && self.partition_columns == other.partition_columns
            && self.checks() == other.checks()
    }

    /// What differs from `earlier`, in words.
    pub fn changes_since(&self, earlier: &Self) -> String {
        let changes = [
            ("schema", self.columns != earlier.columns),
            ("partitioning", self.metadata.partition_columns != earlier.metadata.partition_columns),
            ("constraints", self.checks() != earlier.checks()),
            ("protocol", self.protocol != earlier.protocol),
        ];
        let changed = changes.iter().filter(|(_, changed)| *changed).map(|(part, _)| part).join(" and ");
        format!("another writer changed its {}", if changed.is_empty() { "properties" } else { &changed })
    }
}

impl PartialEq for Definition {
    fn eq(&self, other: &Self) -> bool {
        self.protocol == other.protocol && self.metadata == other.metadata
    }
}

pub(super) fn timestamp_ntz_among(columns: &Fields) -> Option<&String> {
    let is_ntz = |field: &&Field| matches!(field.data_type(), DataType::Timestamp(_, None));
    all_fields(columns).into_iter().find(is_ntz).map(Field::name)
}
