//! What the first pass over a CSV or JSON file finds.

use crate::values::ColumnStats;

/// `L` is the format's layout.
pub struct Inferred<L> {
    /// `None` for an empty file.
    pub layout: Option<L>,
    /// Each column's name, position in the file, and statistics.
    pub columns: Vec<(String, usize, ColumnStats)>,
    pub rows: u64,
    /// What was assumed, and how to confirm it.
    pub warnings: Vec<String>,
}

impl<L> Inferred<L> {
    pub fn map_layout<M>(self, map: impl FnOnce(L) -> M) -> Inferred<M> {
        let Self { layout, columns, rows, warnings } = self;
        Inferred { layout: layout.map(map), columns, rows, warnings }
    }
}
