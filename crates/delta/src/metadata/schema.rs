//! Arrow types and Delta types: what can be stored, under which names, in which layout.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Fields, TimeUnit};
use datafusion::parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use delta_kernel::schema::DataType as LoggedType;
use insert_new_common::names;
use serde_json::{Value, json};

const PHYSICAL_NAME: &str = "delta.columnMapping.physicalName";
const MAPPING_ID: &str = "delta.columnMapping.id";

/// The Delta type, as Arrow, that holds every value of `source`. `None` if there is none.
pub fn storable_type(source: &DataType) -> Option<DataType> {
    use DataType::*;
    let field = |name: &str, field: &Field| Some(Field::new(name, storable_type(field.data_type())?, true));
    Some(match source {
        Boolean | Int8 | Int16 | Int32 | Int64 | Float32 | Float64 | Date32 => source.clone(),
        UInt8 => Int16,
        UInt16 => Int32,
        UInt32 => Int64,
        UInt64 => Decimal128(20, 0),
        Float16 => Float32,
        Date64 => Date32,
        Utf8 | LargeUtf8 | Utf8View => Utf8,
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => Binary,
        Timestamp(_, zone) => Timestamp(TimeUnit::Microsecond, zone.as_ref().map(|_| "UTC".into())),
        Decimal32(digits, scale)
        | Decimal64(digits, scale)
        | Decimal128(digits, scale)
        | Decimal256(digits, scale) => {
            let digits = digits.saturating_add(scale.min(&0).unsigned_abs());
            (digits <= 38).then_some(Decimal128(digits, *scale.max(&0)))?
        }
        Dictionary(_, values) => storable_type(values)?,
        RunEndEncoded(_, values) => storable_type(values.data_type())?,
        List(item) | LargeList(item) | FixedSizeList(item, _) | ListView(item) | LargeListView(item) => {
            List(Arc::new(field("element", item)?))
        }
        Struct(fields) if !fields.is_empty() => {
            Struct(fields.iter().map(|child| field(child.name(), child)).collect::<Option<_>>()?)
        }
        Map(entries, _) => {
            let Struct(pair) = entries.data_type() else { return None };
            let pair = vec![field("key", pair.first()?)?.with_nullable(false), field("value", pair.get(1)?)?];
            Map(Arc::new(Field::new_struct("key_value", pair, false)), false)
        }
        _ => return None,
    })
}

/// The layout in which a column of the `declared` type is held while a statement runs.
///
/// Everything may be NULL, so that a row which breaks NOT NULL can be held and reported. Text is
/// held as views, which filter without copying and have no 2 GiB limit.
pub fn working_type(declared: &DataType) -> DataType {
    as_view(rename(declared, &|field| (field.name().clone(), HashMap::new())))
}

/// The field as a data file names it, in the working layout.
pub(crate) fn physical_field(declared: &Field, mapped: bool) -> Field {
    let name = |field: &Field| {
        let mapping = |key: &str| field.metadata().get(key).filter(|_| mapped).cloned();
        let id = mapping(MAPPING_ID).map(|id| (PARQUET_FIELD_ID_META_KEY.to_owned(), id));
        (mapping(PHYSICAL_NAME).unwrap_or_else(|| field.name().clone()), id.into_iter().collect())
    };
    let (physical_name, metadata) = name(declared);
    Field::new(physical_name, as_view(rename(declared.data_type(), &name)), true).with_metadata(metadata)
}

/// The type of a column in query results, with view types at every depth but within maps.
pub(crate) fn with_views(field: &FieldRef) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(with_views).collect()),
        DataType::List(item) => DataType::List(with_views(item)),
        other => as_view(other.clone()),
    };
    Arc::new(Field::clone(field).with_data_type(data_type))
}

pub(crate) fn as_view(data_type: DataType) -> DataType {
    match data_type {
        DataType::Utf8 => DataType::Utf8View,
        DataType::Binary => DataType::BinaryView,
        other => other,
    }
}

type Naming<'a> = &'a dyn Fn(&Field) -> (String, HashMap<String, String>);

/// `data_type` with its nested fields renamed and, where Arrow allows, nullable.
fn rename(data_type: &DataType, naming: Naming<'_>) -> DataType {
    let field = |field: &FieldRef| {
        let (name, metadata) = naming(field);
        Field::new(name, rename(field.data_type(), naming), true).with_metadata(metadata)
    };
    match data_type {
        // Spark reads a variant only if both of its parts are required.
        _ if is_variant(data_type) => data_type.clone(),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(field).collect()),
        DataType::List(item) => DataType::List(Arc::new(field(item))),
        DataType::Map(entries, sorted) => {
            let pair = children(entries.data_type()).iter().enumerate();
            let pair: Fields = pair.map(|(index, child)| field(child).with_nullable(index > 0)).collect();
            DataType::Map(Arc::new(Field::new_struct(entries.name(), pair, false)), *sorted)
        }
        primitive => primitive.clone(),
    }
}

pub(crate) fn children(data_type: &DataType) -> &[FieldRef] {
    match data_type {
        DataType::Struct(fields) => fields,
        DataType::List(child) | DataType::Map(child, _) => std::slice::from_ref(child),
        _ => &[],
    }
}

/// `fields` and everything nested in them.
pub fn all_fields(fields: &[FieldRef]) -> Vec<&Field> {
    let with_children = |field| std::iter::once(field).chain(all_fields(children(Field::data_type(field))));
    fields.iter().map(Arc::as_ref).flat_map(with_children).collect()
}

/// The positions of a column and of the struct fields below it.
pub(super) fn path_in(fields: &[FieldRef], path: &[String]) -> Option<Vec<usize>> {
    let Some((first, rest)) = path.split_first() else { return Some(Vec::new()) };
    let at = names::position(fields.iter().map(|field| field.name()), first)?;
    let nested: &[FieldRef] =
        if let DataType::Struct(nested) = fields[at].data_type() { nested } else { &[] };
    Some([vec![at], path_in(nested, rest)?].concat())
}

/// The fields along such a path.
pub fn fields_at<'a>(mut fields: &'a [FieldRef], path: &[usize]) -> Vec<&'a FieldRef> {
    let step = |&at: &usize| {
        let field = &fields[at];
        fields = children(field.data_type());
        field
    };
    path.iter().map(step).collect()
}

pub(super) fn holds_variant(logged: &LoggedType) -> bool {
    match logged {
        LoggedType::Struct(fields) => fields.fields().any(|field| holds_variant(field.data_type())),
        LoggedType::Array(array) => holds_variant(array.element_type()),
        LoggedType::Map(map) => holds_variant(map.key_type()) || holds_variant(map.value_type()),
        other => matches!(other, LoggedType::Variant(_)),
    }
}

/// Whether a declared type has the form that Arrow gives a variant.
pub(crate) fn is_variant(declared: &DataType) -> bool {
    let part = |name| Field::new(name, DataType::Binary, false);
    *declared == DataType::Struct(vec![part("metadata"), part("value")].into())
}

/// What data files hold of a column, which is all but its void parts. The error is the part that
/// no file can hold: a void within an array or a map, or a struct of nothing else.
pub(crate) fn without_voids(field: &FieldRef) -> Result<Option<FieldRef>, FieldRef> {
    let has_void = all_fields(std::slice::from_ref(field)).iter().any(|field| field.data_type().is_null());
    match field.data_type() {
        _ if !has_void => Ok(Some(Arc::clone(field))),
        DataType::Null => Ok(None),
        DataType::Struct(fields) => {
            let kept: Fields = fields
                .iter()
                .filter_map(|field| without_voids(field).transpose())
                .collect::<Result<_, _>>()?;
            match kept.is_empty() {
                true => Err(Arc::clone(field)),
                false => Ok(Some(Arc::new(Field::clone(field).with_data_type(DataType::Struct(kept))))),
            }
        }
        _ => Err(Arc::clone(field)),
    }
}

/// Adds columns to a schema in the log's JSON form, leaving all that is there untouched.
pub struct SchemaEditor {
    /// The last column mapping id given out, if the table maps columns.
    pub last_id: Option<u64>,
}

impl SchemaEditor {
    /// Gives the Delta type `stored` the struct fields that only `wanted` has, also within
    /// structs and arrays. Not within maps: delta-rs could no longer read the older files.
    pub fn extend(&mut self, stored: &mut Value, wanted: &DataType) {
        match (stored["type"].as_str(), wanted) {
            (Some("struct"), DataType::Struct(wanted)) => {
                let Some(fields) = stored["fields"].as_array_mut() else { return };
                for field in wanted {
                    let names = fields.iter().map(|stored| stored["name"].as_str().unwrap_or_default());
                    match names::position(names, field.name()) {
                        Some(index) => self.extend(&mut fields[index]["type"], field.data_type()),
                        None => fields.push(self.field(field)),
                    }
                }
            }
            (Some("array"), DataType::List(item)) => {
                self.extend(&mut stored["elementType"], item.data_type())
            }
            _ => {}
        }
    }

    fn field(&mut self, field: &Field) -> Value {
        let metadata = self.last_id.as_mut().map_or(json!({}), |id| {
            *id += 1;
            json!({ MAPPING_ID: id, PHYSICAL_NAME: format!("col-{}", uuid::Uuid::new_v4()) })
        });
        let data_type = self.data_type(field.data_type());
        json!({ "name": field.name(), "type": data_type, "nullable": true, "metadata": metadata })
    }

    /// The log's JSON for a type that [`storable_type`] gave.
    pub fn data_type(&mut self, data_type: &DataType) -> Value {
        match data_type {
            DataType::Struct(fields) => {
                json!({ "type": "struct", "fields": fields.iter().map(|f| self.field(f)).collect::<Vec<_>>() })
            }
            DataType::List(item) => {
                json!({ "type": "array", "elementType": self.data_type(item.data_type()), "containsNull": true })
            }
            DataType::Map(entries, _) => {
                let mut pair = children(entries.data_type()).iter().map(|f| self.data_type(f.data_type()));
                let (key, value) = (pair.next(), pair.next());
                json!({ "type": "map", "keyType": key, "valueType": value, "valueContainsNull": true })
            }
            DataType::Decimal128(digits, scale) => format!("decimal({digits},{scale})").into(),
            DataType::Boolean => "boolean".into(),
            DataType::Int8 => "byte".into(),
            DataType::Int16 => "short".into(),
            DataType::Int32 => "integer".into(),
            DataType::Int64 => "long".into(),
            DataType::Float32 => "float".into(),
            DataType::Float64 => "double".into(),
            DataType::Date32 => "date".into(),
            DataType::Timestamp(_, Some(_)) => "timestamp".into(),
            DataType::Timestamp(_, None) => "timestamp_ntz".into(),
            DataType::Utf8 => "string".into(),
            DataType::Binary => "binary".into(),
            _ => "void".into(),
        }
    }
}
