//! Keeps a change from leaving a table that Spark cannot use. What a table already has is let be.

use delta_kernel::table_features::ColumnMappingMode;
use insert_new_common::{Result, invalid, names};
use itertools::Itertools;

use super::properties::{CHANGE_DATA_FEED, STATS_COLUMNS};
use super::schema::{all_fields, path_in};
use super::table::TableMetadata;
use crate::store::TableRoot;

/// The columns that the change feed adds to a table's own.
pub const FEED_COLUMNS: [&str; 3] = ["_change_type", "_commit_version", "_commit_timestamp"];
/// Spark allows these in a name only under column mapping.
const NEED_MAPPING: [char; 10] = [' ', ',', ';', '{', '}', '(', ')', '=', '\n', '\t'];

impl TableMetadata {
    fn reserved_names(&self) -> Vec<&String> {
        let is_reserved = |name: &&String| FEED_COLUMNS.iter().any(|reserved| names::same(reserved, name));
        self.names().filter(|_| self.properties.change_data_feed).filter(is_reserved).collect()
    }

    /// Refuses the faults that this has and `earlier` lacks.
    pub(super) fn require_usable(&self, earlier: &Self) -> Result<()> {
        if let Some(name) = self.reserved_names().iter().find(|name| !earlier.reserved_names().contains(name))
        {
            return Err(invalid!(
                "the change feed has its own column {name}; give the table's another name, or leave {CHANGE_DATA_FEED} off"
            ));
        }
        let listed = &self.properties.stats_columns;
        let data_columns =
            self.columns.iter().enumerate().filter(|(at, _)| !self.partition_columns.contains(at));
        let data_columns = data_columns.map(|(_, field)| field.clone()).collect_vec();
        let is_new = *listed != earlier.properties.stats_columns;
        match listed.iter().flatten().find(|path| is_new && path_in(&data_columns, path).is_none()) {
            Some(path) => Err(invalid!(
                "{STATS_COLUMNS} names {path}, which is no column of the data files; leave it out"
            )),
            None => Ok(()),
        }
    }

    fn unmapped_names(&self) -> Vec<&String> {
        let names = all_fields(&self.columns).into_iter().map(|field| field.name());
        names.filter(|name| self.mapping == ColumnMappingMode::None && name.contains(NEED_MAPPING)).collect()
    }

    /// The warning for a commit that brings in names which Spark refuses. `earlier` is `None` for a new table.
    pub(crate) fn names_notice(&self, table: &TableRoot, earlier: Option<&Self>) -> Option<String> {
        let known = earlier.map(Self::unmapped_names).unwrap_or_default();
        let mut new = self.unmapped_names().into_iter().filter(|name| !known.contains(name)).peekable();
        new.peek()?;
        Some(format!(
            "Spark cannot use '{table}', since a name with a blank or one of ,;{{}}()= needs column mapping: {}. \
             Rename with AS, or first create the table with TBLPROPERTIES ('delta.columnMapping.mode' = 'name')",
            new.map(|name| format!("\"{name}\"")).join(", ")
        ))
    }
}
