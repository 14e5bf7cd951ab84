//! Turns a query's rows into staged data files: converted, checked, partitioned and encoded.

mod columns;
mod conform;
mod convert;
mod data_file;
mod evolution;
mod folder;
mod partitions;
mod rules;
mod staging;
mod statistics;
mod writer;

pub use self::columns::{ConformSpec, name_columns};
pub use self::conform::Conformer;
pub use self::convert::{Conversion, Digits, session_zone, type_name};
pub use self::evolution::{evolved_metadata, new_metadata};
pub use self::rules::conversion_reason;
pub use self::staging::{RemoteWriters, Staging};
pub use self::writer::{StagedFile, Writer};
