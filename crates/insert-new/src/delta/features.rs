//! The table features whose writer rules this crate keeps. Any other is refused by name.

use itertools::Itertools;

use super::actions::Protocol;

const SUPPORTED: [&str; 20] = [
    "appendOnly",
    "changeDataFeed",
    "checkConstraints",
    "clustering",
    "columnMapping",
    "deletionVectors",
    "domainMetadata",
    "generatedColumns",
    "inCommitTimestamp",
    "invariants",
    "rowTracking",
    "timestampNtz",
    "typeWidening",
    "typeWidening-preview",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    // These bind a writer only through a column, and such a column is refused on its own.
    "allowColumnDefaults",
    "identityColumns",
    "variantType",
    "variantType-preview",
];

/// What in `protocol` cannot be honoured, if anything.
pub(super) fn unsupported(protocol: &Protocol) -> Option<String> {
    let (reader, writer) = (protocol.min_reader_version, protocol.min_writer_version);
    if reader > 3 || writer > 7 {
        return Some(format!("protocol version {reader} for readers and {writer} for writers"));
    }
    let unknown = protocol.features().filter(|feature| !SUPPORTED.contains(feature)).unique().join(", ");
    (!unknown.is_empty()).then(|| format!("the table feature {unknown}"))
}

/// The lowest protocol for a new table.
pub(super) fn lowest_protocol(has_timestamp_ntz: bool) -> Protocol {
    let features = has_timestamp_ntz.then(|| vec!["timestampNtz".to_owned()]);
    let (min_reader_version, min_writer_version) = if has_timestamp_ntz { (3, 7) } else { (1, 2) };
    Protocol {
        min_reader_version,
        min_writer_version,
        reader_features: features.clone(),
        writer_features: features,
    }
}
