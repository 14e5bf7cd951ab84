//! The table features that this crate supports. Any other is refused by name.

use itertools::Itertools;

use crate::actions::Protocol;

const SUPPORTED: [&str; 22] = [
    "allowColumnDefaults",
    "appendOnly",
    "changeDataFeed",
    "checkConstraints",
    "checkpointProtection",
    "clustering",
    "columnMapping",
    "deletionVectors",
    "domainMetadata",
    "generatedColumns",
    "identityColumns",
    "inCommitTimestamp",
    "invariants",
    "materializePartitionColumns",
    "rowTracking",
    "timestampNtz",
    "typeWidening",
    "typeWidening-preview",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantType",
    "variantType-preview",
];

/// What in `protocol` keeps us from reading the table, if anything.
pub(crate) fn unreadable_feature(protocol: &Protocol) -> Option<String> {
    let features = protocol.reader_features.iter().flatten().map(String::as_str);
    unsupported(protocol, protocol.min_reader_version > 3, features)
}

/// What in `protocol` keeps us from writing to the table, if anything.
pub(crate) fn unwritable_feature(protocol: &Protocol) -> Option<String> {
    unsupported(protocol, protocol.min_writer_version > 7, protocol.features())
}

fn unsupported<'a>(
    protocol: &Protocol,
    is_too_new: bool,
    features: impl Iterator<Item = &'a str>,
) -> Option<String> {
    if is_too_new {
        let Protocol { min_reader_version: reader, min_writer_version: writer, .. } = protocol;
        return Some(format!("protocol version {reader} for readers and {writer} for writers"));
    }
    let unknown = features.filter(|feature| !SUPPORTED.contains(feature)).unique().join(", ");
    (!unknown.is_empty()).then(|| format!("the table feature {unknown}"))
}

/// The lowest protocol for a new table.
pub(crate) fn lowest_protocol(has_timestamp_ntz: bool) -> Protocol {
    let features = has_timestamp_ntz.then(|| vec!["timestampNtz".to_owned()]);
    let (min_reader_version, min_writer_version) = if has_timestamp_ntz { (3, 7) } else { (1, 2) };
    Protocol {
        min_reader_version,
        min_writer_version,
        reader_features: features.clone(),
        writer_features: features,
    }
}
