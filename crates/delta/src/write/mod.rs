//! Turns a query's rows into staged data files: converted, checked, partitioned and encoded.

mod columns;
mod conform;
mod convert;
mod copy;
mod data_file;
mod encoding;
mod evolution;
mod folder;
mod identity;
mod partitions;
mod rules;
mod staging;
mod statistics;
mod stored;
mod vectors;
mod writer;

pub use self::columns::{ConformSpec, name_columns};
pub use self::conform::Conformer;
pub use self::convert::{Conversion, check_conversion, plain_type};
pub use self::copy::{Copier, partition_of};
pub use self::data_file::FileKind;
pub use self::evolution::{evolved_metadata, new_metadata};
pub use self::rules::conversion_reason;
pub use self::staging::{RemoteWriters, Staging};
pub use self::stored::{Planned, default_value};
pub use self::vectors::Deletion;
pub use self::writer::{StagedFile, Writer};
