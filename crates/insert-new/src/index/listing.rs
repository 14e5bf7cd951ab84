//! The files in an index's folder.
//!
//! No manifest names the pieces, since writers would have to agree on it. Instead each piece has
//! an empty receipt, written after it and removed before it, by which a lost piece is noticed.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{TimeDelta, Utc};

use super::folder::{IndexFolder, ListedIndexFile};
use crate::Result;

/// The index exists for as long as this file does.
pub(super) const DEFINITION: &str = "definition.json";
const PIECE: &str = ".piece";
const RECEIPT: &str = ".receipt";
/// A writer that has not written its receipt by then is taken for dead.
const RECEIPT_WAIT: TimeDelta = TimeDelta::minutes(1);

#[derive(Debug, Default)]
pub(super) struct IndexListing {
    pub is_defined: bool,
    pub pieces: BTreeMap<String, ListedIndexFile>,
    /// By the names of their pieces.
    receipts: BTreeSet<String>,
}

impl IndexListing {
    pub async fn of(folder: &IndexFolder) -> Result<Self> {
        let mut listing = Self::default();
        for file in folder.list().await? {
            if let Some(stem) = file.name.strip_suffix(RECEIPT) {
                listing.receipts.insert(format!("{stem}{PIECE}"));
            } else if file.name.ends_with(PIECE) {
                listing.pieces.insert(file.name.clone(), file);
            } else {
                listing.is_defined |= file.name == DEFINITION;
            }
        }
        Ok(listing)
    }

    /// The names of all pieces, including those of which only the receipt is left.
    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.pieces.keys().chain(self.missing())
    }

    pub fn missing(&self) -> impl Iterator<Item = &String> {
        self.receipts.iter().filter(|piece| !self.pieces.contains_key(*piece))
    }

    /// Whether the piece's writer has finished. Removing the piece sooner would leave an orphan receipt.
    pub fn is_settled(&self, piece: &str) -> bool {
        self.receipts.contains(piece)
            || self.pieces.get(piece).is_some_and(|listed| Utc::now() - listed.modified > RECEIPT_WAIT)
    }

    /// A name that sorts after those of all pieces here.
    pub fn next_name(&self) -> String {
        let generation = |name: &String| name.split_once('-')?.0.parse::<u64>().ok();
        let next = self.pieces.keys().filter_map(generation).max().map_or(0, |last| last.saturating_add(1));
        format!("{next:020}-{}{PIECE}", uuid::Uuid::new_v4())
    }
}

pub(super) fn receipt_of(piece: &str) -> String {
    format!("{}{RECEIPT}", piece.strip_suffix(PIECE).unwrap_or(piece))
}
