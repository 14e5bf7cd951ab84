//! Merges the columns of profiled files into one table schema.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::StringArray;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use datafusion_insert_new::extension::TypeInference;
use datafusion_insert_new::{Error, Result};
use indexmap::IndexMap;
use insert_new_common::invalid;
use insert_new_common::names;
use insert_new_delta::expression::type_name;
use insert_new_delta::metadata::working_type;
use itertools::Itertools;

use crate::columnar::{CommonType, StoredType, common_type};
use crate::error::FileError;
use crate::file_set::FileSet;
use crate::format::Format;
use crate::options::MAX_COLUMNS;
use crate::plan::{Column, ColumnKind};
use crate::profile::{ColumnValues, FileColumn};
use crate::table::FileTable;
use crate::values::type_of;

/// What the target and the query ask of each column of a file, by the column's name in lower case.
pub type Wants = IndexMap<String, Wanted>;

#[derive(Debug, Clone, Default)]
pub struct Wanted {
    /// `None` if the target has no such column yet.
    pub data_type: Option<DataType>,
    /// A key may not be rounded.
    pub is_key: bool,
    /// Whether a key is made from it, so that no file may lack it.
    pub is_required: bool,
    /// The texts that the query compares it with.
    pub compared_with: Vec<String>,
}

/// What the text of a statement says about columns, before it can be planned.
#[derive(Default, Clone)]
pub struct Mentions {
    /// Its names, as the planner will look them up.
    pub spellings: HashSet<String>,
    /// The names before a JSON operator, in lower case. Such a column must be text even for a first plan.
    pub json_operands: HashSet<String>,
}

/// Files that have been profiled, and can be read as more than one set of types.
#[derive(Debug, Clone)]
pub struct Source {
    pub files: FileSet,
    /// What the query calls each column, by its name in lower case.
    names: Arc<IndexMap<String, String>>,
    json_operands: HashSet<String>,
}

impl Source {
    pub fn new(files: FileSet, mentions: &Mentions) -> Result<Self> {
        let mut names = IndexMap::new();
        let is_text = files.format.is_text();
        let mut columns = files.profiles.iter().flat_map(|profile| &profile.columns).collect_vec();
        if !is_text {
            // As in DataFusion's own readers of these formats, the folders' columns come last.
            columns.sort_by_key(|(_, column)| matches!(column.values, ColumnValues::Folder { .. }));
        }
        for (key, FileColumn { name, .. }) in columns {
            if !names.contains_key(key) {
                let name = if is_text {
                    spelling(name, &mentions.spellings, files.options.keep_case)
                } else {
                    name.clone()
                };
                names.insert(key.clone(), name);
            }
        }
        for member in &files.options.earlier_members {
            names.entry(member.clone()).or_insert_with(|| spelling(member, &mentions.spellings, false));
        }
        let source = Self { files, names: names.into(), json_operands: mentions.json_operands.clone() };
        source.check_names().map(|()| source)
    }

    fn check_names(&self) -> Result<()> {
        let function = self.files.format.function();
        let options = &self.files.options;
        if self.names.len() > MAX_COLUMNS && self.is_text() {
            let message = format!(
                "the files have more than the limit of {MAX_COLUMNS} columns between them; read fewer at once"
            );
            return Err(FileError::new(message).in_file(self.files.path()));
        }
        // In JSON, `types` may name a member that no object has: it is then always NULL.
        let is_unknown = |name: &&String| {
            self.files.format != Format::Json
                && !self.names.is_empty()
                && !self.names.contains_key(&name.to_lowercase())
        };
        if let Some(name) = options.types.iter().map(|(name, _)| name).find(is_unknown) {
            let choices = names::choices(name, self.names.values());
            return Err(invalid!(
                "{function}: types names {name}, which is not a column of '{}'; {choices}",
                self.files.path()
            ));
        }
        let own = self
            .names
            .keys()
            .cloned()
            .chain(options.types.iter().map(|(name, _)| name.to_lowercase()))
            .unique();
        let added = options.file_column.iter().chain(&options.line_column).map(|name| name.to_lowercase());
        match own.chain(added).duplicates().next() {
            Some(twice) => Err(invalid!(
                "{function} would give two columns called {twice}; choose another file_column or line_column"
            )),
            None => Ok(()),
        }
    }

    /// The type that `types`, `all_text` or a JSON operator gives a column.
    fn declared(&self, key: &str) -> Option<&DataType> {
        let typed = self.files.options.types.iter().find(|(name, _)| name.to_lowercase() == key);
        let is_text = self.files.options.all_text || (self.is_text() && self.json_operands.contains(key));
        typed.map(|(_, data_type)| data_type).or(is_text.then_some(&DataType::Utf8View))
    }

    /// The columns' names in lower case.
    pub fn keys(&self) -> impl Iterator<Item = &String> {
        self.names.keys()
    }

    pub fn is_text(&self) -> bool {
        self.files.format.is_text()
    }

    /// Makes `name` a column that is always NULL. False unless the files are JSON, and lack it.
    pub fn add_absent_member(&mut self, name: &str) -> bool {
        let is_absent = self.files.format == Format::Json && !self.names.contains_key(&name.to_lowercase());
        if is_absent {
            Arc::make_mut(&mut self.names).insert(name.to_lowercase(), name.to_owned());
        }
        is_absent
    }

    fn type_of(&self, key: &str, declared: Option<&DataType>) -> (DataType, bool) {
        let files = self
            .files
            .profiles
            .iter()
            .filter_map(|profile| Some((profile.columns.get(key)?.stats()?, profile.hints)));
        type_of(&files.collect_vec(), declared)
    }

    /// A column of CSV or JSON has the type that is declared or wanted, or else a guessed one.
    fn text_column(&self, key: &str, name: String, wanted: Wanted) -> (Field, Column) {
        let declared = self.declared(key).or(wanted.data_type.as_ref());
        let mut data_type = self.type_of(key, declared).0;
        let is_placeholder = |text: &String| {
            cast(&StringArray::from(vec![text.as_str()]), &data_type).is_ok_and(|value| value.is_null(0))
        };
        let texts = wanted.compared_with;
        let mut placeholders = None;
        if texts.iter().any(is_placeholder) && !data_type.is_nested() {
            let parsed = std::mem::replace(&mut data_type, DataType::Utf8View);
            placeholders = declared.map(|_| (texts, parsed));
        }
        let kind = ColumnKind::Data(key.to_owned());
        let column = Column {
            kind,
            is_declared: declared.is_some(),
            is_key: wanted.is_key,
            is_required: wanted.is_required,
            placeholders,
        };
        (Field::new(name, data_type, true), column)
    }

    /// Whether `key` is text only because the query compares it with a text that its type cannot hold.
    pub fn is_cleaned(&self, key: &str, wanted: &Wanted) -> bool {
        let is_text = |wanted| self.text_column(key, String::new(), wanted).0.data_type().is_string();
        !wanted.compared_with.is_empty()
            && is_text(wanted.clone())
            && !is_text(Wanted { compared_with: Vec::new(), ..wanted.clone() })
    }

    /// A column of Parquet or Arrow keeps its files' type. The wanted type decides only what they leave open.
    fn typed_column(&self, key: &str, name: String, wanted: Wanted) -> Result<(Field, Column)> {
        let profiles = self.files.profiles.iter().filter(|profile| !profile.is_empty);
        let stored = profiles
            .map(|profile| (&profile.input.name, profile.columns.get(key).and_then(FileColumn::stored)));
        let stored = stored.collect_vec();
        let mut present = stored.iter().filter_map(|(file, stored)| Some((*file, (*stored)?))).collect_vec();
        match present.iter().any(|(_, stored)| !stored.is_all_null) {
            true => present.retain(|(_, stored)| !stored.is_all_null),
            false => present.truncate(1),
        }
        let common = common_type(present.iter().map(|(_, stored)| &stored.data_type).dedup());
        let has_no_columns = self.names.is_empty();
        let may_lose_values = common.as_ref().is_none_or(|common| !common.is_lossless);
        let has_uuid = present.iter().any(|(_, stored)| stored.is_uuid);
        let is_int96 = !present.is_empty() && present.iter().all(|(_, stored)| stored.is_int96);
        let has_utc = matches!(&common, Some(CommonType { data_type: DataType::Timestamp(_, Some(_)), .. }));
        let clock_reading = DataType::Timestamp(TimeUnit::Microsecond, None);
        let chosen = wanted.data_type.as_ref().and_then(|to| match to {
            _ if has_no_columns || (may_lose_values && !to.is_nested()) || (has_uuid && to.is_string()) => {
                Some(to)
            }
            // What an INT96 puts into such a column must not depend on the session's zone.
            DataType::Utf8 | DataType::Timestamp(_, None)
                if is_int96 && has_utc && self.files.options.zone.is_some() =>
            {
                Some(&clock_reading)
            }
            _ => None,
        });
        let declared = self.declared(key).or(chosen);
        let data_type = match (declared, &common) {
            (Some(declared), _) => working_type(declared),
            (None, _) if present.is_empty() => DataType::Utf8View,
            (None, Some(CommonType { data_type, .. })) => data_type.clone(),
            (None, None) => return Err(self.disagreement(&name, &present)),
        };
        let is_never_null = |(_, stored): &(_, Option<&StoredType>)| {
            stored.is_some_and(|stored| !stored.is_nullable && stored.data_type == data_type)
        };
        let is_nullable = stored.is_empty() || !stored.iter().all(is_never_null);
        let kind = ColumnKind::Data(key.to_owned());
        let column = Column {
            kind,
            is_declared: declared.is_some(),
            is_key: wanted.is_key,
            is_required: wanted.is_required,
            placeholders: None,
        };
        Ok((Field::new(name, data_type, is_nullable), column))
    }

    /// The error for a column whose types in `files` have nothing in common.
    fn disagreement(&self, name: &str, files: &[(&String, &StoredType)]) -> Error {
        let kinds = files.iter().unique_by(|(_, stored)| &stored.data_type);
        let kinds =
            kinds.map(|(file, stored)| format!("{} in '{file}'", type_name(&stored.data_type))).join(" and ");
        let function = self.files.format.function();
        let message = format!(
            "column {name} is {kinds}; read the files apart, or choose a type with {function}(..., types => '{name} TYPE')"
        );
        FileError::new(message).in_file(self.files.path())
    }

    /// The files as a table. The types that `wants` leaves open are inferred.
    pub fn table(&self, wants: &Wants) -> Result<FileTable> {
        let added = [
            (&self.files.options.file_column, ColumnKind::File, DataType::Utf8View),
            (&self.files.options.line_column, ColumnKind::Line, DataType::Int64),
        ];
        let added = added
            .into_iter()
            .filter_map(|(name, kind, data_type)| Some((name.clone()?, kind, data_type)))
            .collect_vec();
        let mut names = IndexMap::clone(&self.names);
        // If every file is empty, take the target's columns, so that the statement loads no rows and
        // succeeds.
        let from_target = wants.keys().filter(|name| {
            self.names.is_empty() && added.iter().all(|(own, ..)| own.to_lowercase() != **name)
        });
        for name in self.files.options.types.iter().map(|(name, _)| name).chain(from_target) {
            names.entry(name.to_lowercase()).or_insert_with(|| name.clone());
        }
        if names.is_empty() {
            let message = "it has no rows and no header, so its columns are unknown; check the export, or give them with types => 'id BIGINT, ...'";
            return Err(FileError::new(message).in_file(self.files.path()));
        }
        let (mut fields, mut columns) = (Vec::new(), Vec::new());
        for (key, name) in names {
            let wanted = wants.get(&key).cloned().unwrap_or_default();
            let (field, column) = if self.is_text() {
                self.text_column(&key, name, wanted)
            } else {
                self.typed_column(&key, name, wanted)?
            };
            fields.push(field);
            columns.push(column);
        }
        for (name, kind, data_type) in added {
            fields.push(Field::new(name, data_type, true));
            columns.push(Column::added(kind));
        }
        Ok(FileTable { files: self.files.clone(), schema: Arc::new(Schema::new(fields)), columns })
    }

    /// `None` unless the type of `column` was guessed.
    pub fn inference_of(&self, column: &str) -> Option<TypeInference> {
        let key = column.to_lowercase();
        (self.is_text() && self.names.contains_key(&key) && self.declared(&key).is_none()).then(|| {
            TypeInference {
                path: self.files.path().to_owned(),
                function: self.files.format.function(),
                has_rows: self.files.profiles.iter().any(|profile| profile.rows > 0),
                is_verbatim: self.type_of(&key, None).1,
            }
        })
    }
}

/// What a query calls the column `name`. SQL folds names, so `City` and `CITY` become `city`, but
/// `tripId` would lose something. Either way, the statement's own spelling finds the column.
fn spelling(name: &str, used: &HashSet<String>, keeps_case: bool) -> String {
    let is_camel = name.chars().tuple_windows().any(|(a, b)| a.is_lowercase() && b.is_uppercase());
    let folded = name.to_lowercase();
    let usual = if keeps_case || is_camel { name } else { &folded };
    let other = || used.iter().filter(|used| used.to_lowercase() == folded).min();
    used.get(usual).or_else(other).map_or(usual, String::as_str).to_owned()
}
