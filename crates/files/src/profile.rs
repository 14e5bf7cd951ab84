//! The first pass over each file. It reads all of a text file, for its layout and for statistics on its
//! columns, and only the schema of any other.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion_insert_new::{Error, Result};
use encoding_rs::Encoding;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use indexmap::IndexMap;
use insert_new_common::memory::MemoryShare;
use insert_new_common::tasks;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::columnar::{self, Description, StoredType};
use crate::error::FileError;
use crate::format::Format;
use crate::inferred::Inferred;
use crate::input::{CHUNK_BYTES, CHUNK_COST, Effort, Input};
use crate::layout::Layout;
use crate::options::Options;
use crate::values::{ColumnStats, FormatHints, ValueStats};
use crate::{csv, json};

/// How many footers are fetched at once.
const FOOTERS_AHEAD: usize = 32;

#[derive(Debug, Serialize, Deserialize)]
pub struct FileProfile {
    pub input: Input,
    /// Whether it has not even a header or a schema.
    pub is_empty: bool,
    #[serde(with = "crate::serde_helpers::encoding")]
    pub encoding: Option<&'static Encoding>,
    /// Only text has one.
    pub layout: Option<Layout>,
    /// By name in lower case, unless two names differ in nothing else.
    #[serde(with = "crate::serde_helpers::ordered_map")]
    pub columns: IndexMap<String, FileColumn>,
    pub hints: FormatHints,
    pub rows: u64,
    pub warnings: Vec<String>,
    /// The line and the problem, if it cannot be read. It then counts as empty.
    pub fault: Option<(Option<u64>, String)>,
}

impl FileProfile {
    fn without_columns(input: Input) -> Self {
        Self {
            input,
            is_empty: true,
            encoding: None,
            layout: None,
            columns: IndexMap::new(),
            hints: FormatHints::new(None, None, None, std::iter::empty()),
            rows: 0,
            warnings: Vec::new(),
            fault: None,
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct FileColumn {
    pub name: String,
    pub values: ColumnValues,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ColumnValues {
    Text {
        position: usize,
        stats: Box<ColumnStats>,
    },
    Typed {
        position: usize,
        stored: StoredType,
    },
    /// The value in a folder name such as `day=2026-03-01`.
    Folder {
        value: Option<String>,
        stats: Box<ColumnStats>,
    },
}

impl FileColumn {
    pub fn stats(&self) -> Option<&ColumnStats> {
        match &self.values {
            ColumnValues::Text { stats, .. } | ColumnValues::Folder { stats, .. } => Some(stats),
            ColumnValues::Typed { .. } => None,
        }
    }

    pub fn stored(&self) -> Option<&StoredType> {
        if let ColumnValues::Typed { stored, .. } = &self.values { Some(stored) } else { None }
    }
}

pub async fn profile_locally(
    inputs: Vec<Input>,
    format: Format,
    options: &Arc<Options>,
    runtime: &Arc<RuntimeEnv>,
) -> Result<Vec<Arc<FileProfile>>> {
    let memory = MemoryShare::for_scans(runtime);
    let file_bytes = options.concurrency * CHUNK_COST * CHUNK_BYTES;
    let at_once = match format {
        Format::Parquet => FOOTERS_AHEAD,
        _ => (memory.limit() / file_bytes).clamp(1, options.concurrency),
    };
    let start = |input: Input| {
        let text_bytes = if format.is_text() { input.size() as usize } else { 0 };
        let reservation = memory.reserve_up_to(file_bytes.min(text_bytes.saturating_mul(CHUNK_COST)));
        let effort = input.effort();
        let profile = profile(input, format, Arc::clone(options)).inspect(move |_| drop(reservation));
        if effort == Effort::Brief { profile.boxed() } else { tasks::spawn_long(profile).boxed() }
    };
    let mut profiles: Vec<_> =
        stream::iter(inputs).map(start).buffered(at_once).boxed().try_collect().await?;
    match_twins_exactly(&mut profiles);
    Ok(profiles.into_iter().map(Arc::new).collect())
}

/// If one file has both `id` and `ID`, letter case tells them apart in every file.
fn match_twins_exactly(profiles: &mut [FileProfile]) {
    let keys = profiles.iter().flat_map(|profile| profile.columns.keys());
    let twins: HashSet<_> =
        keys.filter_map(|key| Some(key.to_lowercase()).filter(|folded| folded != key)).collect();
    for profile in profiles.iter_mut().filter(|_| !twins.is_empty()) {
        let rekeyed = |(key, column): (_, FileColumn)| {
            (if twins.contains(&key) { column.name.clone() } else { key }, column)
        };
        profile.columns = profile.columns.drain(..).map(rekeyed).collect();
    }
}

async fn profile(input: Input, format: Format, options: Arc<Options>) -> Result<FileProfile> {
    let profile = match format.is_text() {
        true => profile_text(input.clone(), format, &options).await,
        false => profile_columnar(input.clone(), format, &options).await,
    };
    let mut profile = match profile.map_err(|error| error.in_file(&input.name)) {
        Err(Error::InvalidFile { line, problem, transient: false, .. }) if options.keeps_going => {
            return Ok(FileProfile { fault: Some((line, problem)), ..FileProfile::without_columns(input) });
        }
        profile => profile?,
    };
    profile.warnings.extend(profile.is_empty.then(|| "the file is empty, without even a header".to_owned()));
    for (name, value) in &profile.input.partition {
        let mut stats = ValueStats::default();
        value.iter().for_each(|value| stats.add(value, 1));
        let values = ColumnValues::Folder { value: value.clone(), stats: Box::new(stats.into()) };
        profile.columns.entry(name.to_lowercase()).or_insert(FileColumn { name: name.clone(), values });
    }
    Ok(profile)
}

async fn profile_columnar(input: Input, format: Format, options: &Options) -> Result<FileProfile, FileError> {
    let is_empty = input.size() == 0;
    let Description { columns, rows } = match format {
        _ if is_empty => Description::default(),
        Format::Parquet => columnar::parquet::describe(&input, options.parquet).await?,
        _ => columnar::ipc::describe(&input).await?,
    };
    if let Some(twice) = columns.iter().map(|(name, _)| name).duplicates().next() {
        return Err(FileError::new(format!(
            "it has two columns called {twice}; write it again with one of them renamed"
        )));
    }
    let twins = columns.iter().map(|(name, _)| name.to_lowercase()).duplicates().collect_vec();
    let column = |(position, (name, stored)): (usize, (String, StoredType))| {
        let key =
            Some(name.to_lowercase()).filter(|key| !twins.contains(key)).unwrap_or_else(|| name.clone());
        (key, FileColumn { name, values: ColumnValues::Typed { position, stored } })
    };
    let columns = columns.into_iter().enumerate().map(column).collect();
    Ok(FileProfile { is_empty, columns, rows, ..FileProfile::without_columns(input) })
}

async fn profile_text(
    input: Input,
    format: Format,
    options: &Arc<Options>,
) -> Result<FileProfile, FileError> {
    let mut encoding = options.encoding;
    let Inferred { layout, columns, rows, warnings } = match infer(&input, encoding, format, options).await {
        Err(FileError::Encoding { .. }) if encoding.is_none() => {
            encoding = Some(input.fallback_encoding().await?);
            let mut inferred = infer(&input, encoding, format, options).await?;
            inferred.warnings.push("the text is not UTF-8, and was read as Windows-1252; encoding => 'windows-1252' confirms that".into());
            inferred
        }
        other => other?,
    };
    let delimiter = match &layout {
        Some(Layout::Csv(layout)) => Some(layout.dialect.delimiter),
        _ => None,
    };
    let hints = FormatHints::new(
        options.decimal,
        options.date_order,
        delimiter,
        columns.iter().map(|(.., stats)| &stats.scalars),
    );
    let column = |(name, position, stats): (String, usize, ColumnStats)| {
        (
            name.to_lowercase(),
            FileColumn { name, values: ColumnValues::Text { position, stats: stats.into() } },
        )
    };
    let columns = columns.into_iter().map(column).collect();
    Ok(FileProfile {
        input,
        is_empty: layout.is_none(),
        encoding,
        layout,
        columns,
        hints,
        rows,
        warnings,
        fault: None,
    })
}

async fn infer(
    input: &Input,
    encoding: Option<&'static Encoding>,
    format: Format,
    options: &Arc<Options>,
) -> Result<Inferred<Layout>, FileError> {
    let text = input.open(encoding).await?;
    Ok(match format {
        Format::Csv => csv::infer(text, options).await?.map_layout(|csv| Layout::Csv(csv.into())),
        _ => json::infer(text, options).await?.map_layout(|json| Layout::Json(json.into())),
    })
}
