//! What a table is, apart from its rows: protocol, schema, partitioning, properties and constraints.

mod compatibility;
mod features;
mod identity;
mod partition;
pub mod properties;
mod protocol;
mod schema;
mod stored;
mod table;
mod text_types;
mod update;
mod widening;

pub use self::compatibility::FEED_COLUMNS;
pub use self::identity::{IDENTITY_ALLOWS_EXPLICIT, IDENTITY_START, IDENTITY_STEP, Identity};
pub use self::partition::{PartitionValues, partition_values};
pub(crate) use self::partition::{STRICT, parse_partition_values, partition_folder, to_uri};
pub use self::schema::{SchemaEditor, all_fields, fields_at, storable_type, working_type};
pub(crate) use self::schema::{as_view, children, is_variant, physical_field, with_views, without_voids};
pub use self::stored::{CONSTRAINT_PREFIX, CURRENT_DEFAULT, Expression, GENERATION_EXPRESSION};
pub use self::table::TableMetadata;
pub use self::text_types::{DECLARED_TEXT_TYPE, is_padded, text_length};
pub use self::update::MetadataUpdate;
pub use self::widening::widens;
