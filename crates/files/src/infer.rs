//! What the first pass over a CSV or JSON file finds.

use crate::values::Node;

/// `L` is the format's layout.
pub struct Findings<L> {
    /// `None` for an empty file.
    pub layout: Option<L>,
    /// Each column's name, position in the file, and statistics.
    pub columns: Vec<(String, usize, Node)>,
    pub rows: u64,
    /// What was assumed, and how to confirm it.
    pub warnings: Vec<String>,
}

impl<L> Findings<L> {
    pub fn map_layout<M>(self, map: impl FnOnce(L) -> M) -> Findings<M> {
        let Self { layout, columns, rows, warnings } = self;
        Findings { layout: layout.map(map), columns, rows, warnings }
    }
}
