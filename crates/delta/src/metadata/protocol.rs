//! The features of a protocol, and the smallest upgrade that adds another.

use itertools::Itertools;

use super::features::lowest_protocol;
use super::table::{TableMetadata, timestamp_ntz_among};
use crate::actions::Protocol;
use crate::store::TableRoot;

/// Legacy features, each with the reader and writer versions that imply it.
const IMPLIED: [(&str, u32, u32); 7] = [
    ("appendOnly", 1, 2),
    ("invariants", 1, 2),
    ("checkConstraints", 1, 3),
    ("changeDataFeed", 1, 4),
    ("generatedColumns", 1, 4),
    ("columnMapping", 2, 5),
    ("identityColumns", 1, 6),
];
const READER_FEATURES: [&str; 9] = [
    "typeWidening-preview",
    "variantType",
    "variantType-preview",
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "typeWidening",
    "v2Checkpoint",
    "vacuumProtocolCheck",
];
const READERS_LIST_FEATURES: u32 = 3;
const WRITERS_LIST_FEATURES: u32 = 7;

impl Protocol {
    /// Listed or implied.
    fn all_features(&self) -> Vec<String> {
        let reader = self.min_reader_version;
        let writer = self.min_writer_version;
        let implied =
            IMPLIED.iter().filter(|(_, r, w)| *r <= reader && (*w..WRITERS_LIST_FEATURES).contains(&writer));
        implied.map(|(name, ..)| *name).chain(self.features()).unique().map(str::to_owned).collect()
    }

    pub fn require(&mut self, feature: &str) {
        let mut features = self.all_features();
        if features.iter().any(|present| present == feature) {
            return;
        }
        match IMPLIED.iter().find(|(name, ..)| *name == feature) {
            Some(&(_, reader, writer)) => {
                self.min_reader_version = self.min_reader_version.max(reader);
                self.min_writer_version = self.min_writer_version.max(writer);
            }
            None => {
                self.min_writer_version = WRITERS_LIST_FEATURES;
                if READER_FEATURES.contains(&feature) {
                    self.min_reader_version = READERS_LIST_FEATURES;
                }
            }
        }
        features.push(feature.to_owned());
        if self.min_reader_version == READERS_LIST_FEATURES {
            let needed = features.iter().filter(|name| READER_FEATURES.contains(&name.as_str())).cloned();
            let listed = self.reader_features.take().unwrap_or_default();
            self.reader_features = Some(listed.into_iter().chain(needed).unique().collect());
        }
        if self.min_writer_version == WRITERS_LIST_FEATURES {
            self.writer_features = Some(features);
        }
    }
}

impl TableMetadata {
    /// The features that the protocol lists, and those that its versions imply.
    pub fn features(&self) -> Vec<String> {
        self.protocol.all_features()
    }

    /// The notice for a commit that upgraded the protocol. `earlier` is `None` for a new table.
    pub(crate) fn protocol_notice(&self, table: &TableRoot, earlier: Option<&Self>) -> Option<String> {
        let lowest = lowest_protocol(false);
        let before = earlier.map_or(&lowest, |earlier| &earlier.protocol);
        if self.protocol == *before {
            return None;
        }
        let had = before.all_features();
        let gained = self.features().into_iter().filter(|feature| !had.contains(feature)).join(", ");
        let cause = match timestamp_ntz_among(&self.columns).filter(|_| earlier.is_none()) {
            Some(column) => format!(
                ", since column {column} is a timestamp without a zone; if older engines \
                 must read the table, make it TIMESTAMPTZ"
            ),
            None => String::new(),
        };
        let Protocol { min_reader_version: reader, min_writer_version: writer, .. } = self.protocol;
        Some(format!(
            "'{table}' has the Delta protocol (reader {reader}, writer {writer}), raised for {gained}{cause}"
        ))
    }
}
