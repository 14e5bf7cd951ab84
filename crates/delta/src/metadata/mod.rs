//! What a table is, apart from its rows: protocol, schema, partitioning, properties and constraints.

mod expressions;
mod features;
mod partition;
mod protocol;
mod schema;
mod spark;
mod table;
mod update;
mod widening;

pub use self::expressions::RowExpressions;
pub use self::partition::{PartitionValues, partition_values};
pub(crate) use self::partition::{STRICT, parse_partition_values, partition_folder, to_uri};
pub use self::schema::{SchemaEditor, all_fields, storable_type, working_type};
pub(crate) use self::schema::{as_view, children, physical_field, with_views};
pub use self::table::{Expression, TableMetadata};
pub use self::update::MetadataUpdate;
pub use self::widening::widens;
