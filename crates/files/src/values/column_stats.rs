//! Statistics on a column that may hold objects and arrays, and the type that follows from them.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Fields};
use indexmap::IndexMap;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::guess::{FormatHints, guess};
use super::value_stats::ValueStats;

/// Beyond this, an object's keys are data and not the names of fields.
const MAX_FIELDS: usize = 1000;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct ColumnStats {
    pub scalars: ValueStats,
    pub has_objects: bool,
    /// By name in lower case, each with its first spelling.
    #[serde(with = "crate::serde_helpers::ordered_map")]
    pub members: IndexMap<String, (String, ColumnStats)>,
    /// The pooled statistics of all members, once there are more than `MAX_FIELDS`.
    pub any_member: Option<Box<ColumnStats>>,
    /// The items of its arrays, if it has any.
    pub item: Option<Box<ColumnStats>>,
}

impl From<ValueStats> for ColumnStats {
    fn from(scalars: ValueStats) -> Self {
        Self { scalars, ..Self::default() }
    }
}

impl ColumnStats {
    /// The member `name`, and whether it is new. Top-level members (`is_row`) are never pooled.
    pub fn member(&mut self, name: &str, is_row: bool) -> (&mut Self, bool) {
        let known =
            self.members.get_index_of(name).or_else(|| self.members.get_index_of(&name.to_lowercase()));
        if let Some(index) = known {
            return (&mut self.members[index].1, false);
        }
        if self.members.len() >= MAX_FIELDS && !is_row {
            self.pool_members();
        }
        match &mut self.any_member {
            Some(any) => (any, false),
            None => (
                &mut self.members.entry(name.to_lowercase()).or_insert((name.to_owned(), Self::default())).1,
                true,
            ),
        }
    }

    fn pool_members(&mut self) {
        self.any_member = Some(Box::new(self.all_members()));
        self.members.clear();
    }

    pub(super) fn all_members(&self) -> Self {
        let mut all = self.any_member.as_deref().cloned().unwrap_or_default();
        self.members.values().for_each(|(_, member)| all.merge(member, false));
        all
    }

    pub(super) fn field(&self, name: &str) -> Option<&Self> {
        self.members.get(&name.to_lowercase()).map(|(_, member)| member).or(self.any_member.as_deref())
    }

    pub fn merge(&mut self, other: &Self, is_row: bool) {
        self.scalars.merge(&other.scalars);
        self.has_objects |= other.has_objects;
        if let Some(any) = &other.any_member {
            self.pool_members();
            self.any_member.get_or_insert_default().merge(any, false);
        }
        for (name, member) in other.members.values() {
            self.member(name, is_row).0.merge(member, false);
        }
        other.item.iter().for_each(|item| self.item.get_or_insert_default().merge(item, false));
    }

    /// How many columns and fields it has, at any depth.
    pub fn size(&self) -> usize {
        let inner = self.any_member.iter().chain(&self.item).map(|stats| stats.size());
        self.members.values().map(|(_, member)| 1 + member.size()).chain(inner).sum()
    }
}

/// The type that a column of these files is read as, and whether each value prints as written.
///
/// A `declared` struct also gets the files' other fields, so that one the target lacks is not dropped
/// silently.
pub fn type_of(files: &[(&ColumnStats, FormatHints)], declared: Option<&DataType>) -> (DataType, bool) {
    let has = |test: fn(&ColumnStats) -> bool| files.iter().any(|(stats, _)| test(stats));
    let (objects, arrays) = (has(|stats| stats.has_objects), has(|stats| stats.item.is_some()));
    let scalars = has(|stats| stats.scalars.non_empty > stats.scalars.missing);
    let field = |name: &str, files: &[(&ColumnStats, FormatHints)], declared: Option<&FieldRef>| {
        Field::new(name, type_of(files, declared.map(|field| field.data_type())).0, true)
    };
    let list = |declared| {
        let items =
            files.iter().filter_map(|(stats, hints)| Some((stats.item.as_deref()?, *hints))).collect_vec();
        DataType::List(Arc::new(field("item", &items, declared)))
    };
    let fields = |declared: &Fields| -> Fields {
        let own = files.iter().flat_map(|(stats, _)| stats.members.values()).map(|(name, _)| name);
        let names =
            declared.iter().map(|field| field.name()).chain(own).unique_by(|name| name.to_lowercase());
        let member = |(index, name): (usize, &String)| {
            let files =
                files.iter().filter_map(|(stats, hints)| Some((stats.field(name)?, *hints))).collect_vec();
            field(name, &files, declared.get(index))
        };
        names.enumerate().map(member).collect()
    };
    let data_type = match declared {
        Some(DataType::List(item)) => list(Some(item)),
        Some(DataType::Struct(declared)) => DataType::Struct(fields(declared)),
        Some(DataType::Map(entry, _)) if let DataType::Struct(pair) = entry.data_type() => {
            let values = files.iter().map(|(stats, hints)| (stats.all_members(), *hints)).collect_vec();
            let values = values.iter().map(|(stats, hints)| (stats, *hints)).collect_vec();
            let pair =
                vec![Field::new("key", DataType::Utf8View, false), field("value", &values, pair.get(1))];
            DataType::Map(Arc::new(Field::new_struct("entries", pair, false)), false)
        }
        Some(typed) if typed.is_numeric() || typed.is_temporal() || *typed == DataType::Boolean => {
            typed.clone()
        }
        Some(_) => DataType::Utf8View,
        None if !objects && !arrays => {
            return guess(&files.iter().map(|(stats, hints)| (&stats.scalars, *hints)).collect_vec());
        }
        None if !objects && !scalars => list(None),
        None if !arrays
            && !scalars
            && !has(|stats| stats.any_member.is_some())
            && has(|stats| !stats.members.is_empty()) =>
        {
            DataType::Struct(fields(&Fields::empty()))
        }
        // Values of mixed shapes are kept as JSON text.
        None => DataType::Utf8View,
    };
    let is_verbatim = data_type.is_string();
    (data_type, is_verbatim)
}
