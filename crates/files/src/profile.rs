//! The first pass over each file, which finds its layout and collects statistics on its columns.

use std::sync::Arc;

use datafusion_insert_new::Result;
use encoding_rs::Encoding;
use futures::{StreamExt, TryStreamExt, stream};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::error::FileError;
use crate::format::Format;
use crate::inferred::Inferred;
use crate::input::Input;
use crate::layout::Layout;
use crate::options::Options;
use crate::values::{ColumnStats, FormatHints, ValueStats};
use crate::{csv, json};

#[derive(Debug, Serialize, Deserialize)]
pub struct FileProfile {
    pub input: Input,
    #[serde(with = "crate::serde_helpers::encoding")]
    pub encoding: Option<&'static Encoding>,
    pub layout: Option<Layout>,
    /// By name in lower case.
    #[serde(with = "crate::serde_helpers::ordered_map")]
    pub columns: IndexMap<String, FileColumn>,
    pub hints: FormatHints,
    pub rows: u64,
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct FileColumn {
    pub name: String,
    pub stats: ColumnStats,
    pub source: ColumnSource,
}

/// The column's position in the file, or the folder name that gives its value.
#[derive(Debug, Serialize, Deserialize)]
pub enum ColumnSource {
    Position(usize),
    /// The value in a folder name such as `day=2026-03-01`.
    Partition(Option<String>),
}

pub async fn profile_locally(
    inputs: Vec<Input>,
    format: Format,
    options: &Arc<Options>,
) -> Result<Arc<[FileProfile]>> {
    let profiles =
        stream::iter(inputs).map(|input| profile(input, format, options)).buffered(options.concurrency);
    Ok(profiles.boxed().try_collect::<Vec<_>>().await?.into())
}

async fn profile(input: Input, format: Format, options: &Arc<Options>) -> Result<FileProfile> {
    let mut encoding = options.encoding;
    let first_pass = async {
        match infer(&input, encoding, format, options).await {
            Err(FileError::Encoding { .. }) if encoding.is_none() => {
                encoding = Some(input.fallback_encoding().await?);
                let mut inferred = infer(&input, encoding, format, options).await?;
                inferred.warnings.push("the text is not UTF-8, and was read as Windows-1252; encoding => 'windows-1252' confirms that".into());
                Ok(inferred)
            }
            other => other,
        }
    };
    let Inferred { layout, columns, rows, mut warnings } =
        first_pass.await.map_err(|error| error.in_file(&input.name))?;
    let delimiter = match &layout {
        Some(Layout::Csv(layout)) => Some(layout.dialect.delimiter),
        _ => None,
    };
    warnings.extend(layout.is_none().then(|| "the file is empty, without even a header".to_owned()));
    let hints = FormatHints::new(
        options.decimal,
        options.date_order,
        delimiter,
        columns.iter().map(|(.., stats)| &stats.scalars),
    );
    let own = columns.into_iter().map(|(name, position, stats)| FileColumn {
        name,
        stats,
        source: ColumnSource::Position(position),
    });
    let mut columns: IndexMap<_, _> = own.map(|column| (column.name.to_lowercase(), column)).collect();
    for (name, value) in &input.partition {
        let mut stats = ValueStats::default();
        value.iter().for_each(|value| stats.add(value, 1));
        let column = FileColumn {
            name: name.clone(),
            stats: stats.into(),
            source: ColumnSource::Partition(value.clone()),
        };
        columns.entry(name.to_lowercase()).or_insert(column);
    }
    Ok(FileProfile { input, encoding, layout, columns, hints, rows, warnings })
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
        Format::Json => json::infer(text, options).await?.map_layout(|json| Layout::Json(json.into())),
    })
}
