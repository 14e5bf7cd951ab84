//! Merges the columns of profiled files into one table schema.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use datafusion::catalog::TableProvider;
use datafusion::execution::SessionState;
use datafusion_insert_new::Result;
use datafusion_insert_new::extension::TypeInference;
use indexmap::IndexMap;
use insert_new_common::invalid;
use insert_new_common::names;
use itertools::Itertools;

use crate::error::FileError;
use crate::file_set::{FileSet, Origin};
use crate::format::Format;
use crate::options::{MAX_COLUMNS, Options};
use crate::plan::{Column, ColumnKind};
use crate::table::FileTable;
use crate::values::type_of;

/// What the target asks of each column of a file, by the column's name in lower case.
pub type Wants = IndexMap<String, Wanted>;

#[derive(Debug, Clone, Default)]
pub struct Wanted {
    /// `None` if the target has no such column yet.
    pub data_type: Option<DataType>,
    /// A key may not be rounded, or missing from a file.
    pub is_key: bool,
}

/// Files that have been profiled, and can be read as more than one set of types.
#[derive(Debug, Clone)]
pub struct Source {
    files: FileSet,
    /// What the query calls each column, by its name in lower case.
    names: Arc<IndexMap<String, String>>,
}

impl Source {
    pub async fn open(
        state: &SessionState,
        origin: Origin,
        format: Format,
        options: Options,
        spellings: &HashSet<String>,
    ) -> Result<Self> {
        let files = FileSet::open(state, origin, format, options).await?;
        let mut names = IndexMap::new();
        for (key, column) in files.profiles.iter().flat_map(|profile| &profile.columns) {
            names
                .entry(key.clone())
                .or_insert_with(|| spelling(&column.name, spellings, files.options.keep_case));
        }
        let source = Self { files, names: names.into() };
        source.check_names().map(|()| source)
    }

    fn check_names(&self) -> Result<()> {
        let function = self.files.format.function();
        let options = &self.files.options;
        if self.names.len() > MAX_COLUMNS {
            let message = format!(
                "the files have more than the limit of {MAX_COLUMNS} columns between them; read fewer at once"
            );
            return Err(FileError::new(message).in_file(self.files.path()));
        }
        // In JSON, `types` may name a member that no object has: it is then always NULL.
        let is_unknown = |name: &&String| {
            self.files.format == Format::Csv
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

    /// The type that `types` or `all_text` gives a column.
    fn declared(&self, key: &str) -> Option<&DataType> {
        let typed = self.files.options.types.iter().find(|(name, _)| name.to_lowercase() == key);
        typed.map(|(_, data_type)| data_type).or(self.files.options.all_text.then_some(&DataType::Utf8View))
    }

    fn type_of(&self, key: &str, declared: Option<&DataType>) -> (DataType, bool) {
        let files = self
            .files
            .profiles
            .iter()
            .filter_map(|profile| Some((&profile.columns.get(key)?.stats, profile.hints)));
        type_of(&files.collect_vec(), declared)
    }
    /// The files as a table. The types that `wants` leaves open are inferred.
    pub fn table(&self, wants: &Wants) -> Result<Arc<dyn TableProvider>> {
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
            let Wanted { data_type, is_key } = wants.get(&key).cloned().unwrap_or_default();
            let declared = self.declared(&key).or(data_type.as_ref());
            fields.push(Field::new(name, self.type_of(&key, declared).0, true));
            columns.push(Column { is_declared: declared.is_some(), kind: ColumnKind::Data(key), is_key });
        }
        for (name, kind, data_type) in added {
            fields.push(Field::new(name, data_type, true));
            columns.push(Column { kind, is_declared: true, is_key: false });
        }
        Ok(Arc::new(FileTable { files: self.files.clone(), schema: Arc::new(Schema::new(fields)), columns }))
    }

    /// `None` if the type of `column` was declared.
    pub fn inference_of(&self, column: &str) -> Option<TypeInference> {
        let key = column.to_lowercase();
        (self.names.contains_key(&key) && self.declared(&key).is_none()).then(|| TypeInference {
            path: self.files.path().to_owned(),
            function: self.files.format.function(),
            has_rows: self.files.profiles.iter().any(|profile| profile.rows > 0),
            is_verbatim: self.type_of(&key, None).1,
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
