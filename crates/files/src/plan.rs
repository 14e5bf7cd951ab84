//! How one file fills the columns that a query asks for.

use std::sync::Arc;

use arrow::array::{ArrayRef, StringViewArray, new_null_array};
use arrow::datatypes::{DataType, Field, SchemaRef};
use datafusion_insert_new::Result;
use encoding_rs::Encoding;
use insert_new_delta::write::conversion_reason;
use serde::{Deserialize, Serialize};

use crate::error::{FileError, quoted};
use crate::format::Format;
use crate::input::{CHUNK_BYTES, Input};
use crate::layout::Layout;
use crate::options::{NonDataPolicy, Options};
use crate::profile::{ColumnSource, FileProfile};
use crate::values::{ColumnBuilder, ColumnOptions, ParseSpec};

/// Columns that take no bytes in the file, such as constants and absent members, still take memory. Beyond
/// this many, chunks shrink in proportion.
const MAX_IMPLICIT_COLUMNS: usize = 24;

/// What the plans of all files in one scan share.
pub struct ScanConfig<'a> {
    pub format: Format,
    pub options: &'a Options,
    pub table_schema: &'a SchemaRef,
    /// One for each field of `table_schema`.
    pub columns: &'a [Column],
    pub projection: &'a [usize],
    pub projected_schema: &'a SchemaRef,
}

#[derive(Debug)]
pub struct Column {
    pub kind: ColumnKind,
    /// Whether the user or the target chose its type.
    pub is_declared: bool,
    pub is_key: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum ColumnKind {
    /// A column of the files, by its name in lower case.
    Data(String),
    File,
    Line,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct FilePlan {
    pub input: Input,
    #[serde(with = "crate::serde_helpers::encoding")]
    pub encoding: Option<&'static Encoding>,
    pub format: Format,
    pub layout: Layout,
    pub schema: SchemaRef,
    /// One for each column of `schema`.
    pub columns: Vec<ColumnPlan>,
    pub chunk_bytes: usize,
    pub rows: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ColumnPlan {
    Data {
        /// Its position in the file.
        column: usize,
        spec: ParseSpec,
        /// The reason to report for a value that does not convert.
        rule: String,
    },
    /// An array of one value, repeated for every row.
    Constant(#[serde(with = "crate::serde_helpers::array")] ArrayRef),
    Line,
}

impl FilePlan {
    /// `None` for a file with nothing in it.
    pub fn new(
        scan: &ScanConfig<'_>,
        profile: &FileProfile,
        warn: &mut dyn FnMut(String),
    ) -> Result<Option<Self>> {
        let Some(mut layout) = profile.layout.clone() else { return Ok(None) };
        let schema = scan.projected_schema;
        let mut columns = Vec::new();
        for (&index, field) in scan.projection.iter().zip(&schema.fields) {
            columns.push(plan_column(scan, profile, (&scan.columns[index], field), warn)?);
        }
        if let Layout::Csv(csv) = &mut layout
            && csv.non_data.policy == NonDataPolicy::Reject
            && csv
                .non_data
                .units
                .as_ref()
                .is_some_and(|(_, columns)| columns.iter().all(|&at| is_declared_text(scan, &csv.names[at])))
        {
            warn(
                "its first row has words where the others have numbers or dates, and was read as data; \
                  say what it is with odd_rows => 'keep' or odd_rows => 'skip'"
                    .into(),
            );
            Arc::make_mut(csv).non_data.units = None;
        }
        let implicit_columns = match (&layout, scan.options.pad_rows) {
            (Layout::Csv(_), false) => {
                columns.iter().filter(|column| !matches!(column, ColumnPlan::Data { .. })).count()
            }
            _ => schema.flattened_fields().len(),
        };
        Ok(Some(Self {
            input: profile.input.clone(),
            encoding: profile.encoding,
            format: scan.format,
            schema: Arc::clone(schema),
            chunk_bytes: (CHUNK_BYTES * MAX_IMPLICIT_COLUMNS / implicit_columns.max(MAX_IMPLICIT_COLUMNS))
                .max(1024),
            rows: profile.rows,
            layout,
            columns,
        }))
    }
}

fn is_declared_text(scan: &ScanConfig<'_>, name: &str) -> bool {
    let kind = ColumnKind::Data(name.to_lowercase());
    let mut columns = scan.columns.iter().zip(&scan.table_schema.fields);
    columns.any(|(column, field)| column.kind == kind && column.is_declared && field.data_type().is_string())
}

fn plan_column(
    scan: &ScanConfig<'_>,
    profile: &FileProfile,
    (column, field): (&Column, &Field),
    warn: &mut dyn FnMut(String),
) -> Result<ColumnPlan> {
    let file = &profile.input.name;
    let name = field.name();
    let data_type = field.data_type();
    let options = scan.options;
    let file_column = match &column.kind {
        ColumnKind::Data(key) => profile.columns.get(key),
        ColumnKind::File => {
            return Ok(ColumnPlan::Constant(Arc::new(StringViewArray::from_iter_values([file]))));
        }
        ColumnKind::Line => return Ok(ColumnPlan::Line),
    };
    let Some(file_column) = file_column else {
        if profile.rows > 0 && column.is_key {
            let message =
                format!("it has no column {name}, which is a key; correct its header, or leave the file out");
            return Err(FileError::new(message).in_file(file));
        }
        if profile.rows > 0 && scan.format == Format::Csv {
            warn(format!("it has no column {name}, so that is NULL in its rows"));
        }
        return Ok(ColumnPlan::Constant(new_null_array(data_type, 1)));
    };
    if let (Some(padded), DataType::Utf8View, Format::Csv, None) =
        (&file_column.stats.scalars.padded, data_type, scan.format, options.trim)
    {
        let text = quoted(&padded.text);
        let line = padded.line;
        warn(format!(
            "the spaces around {text} on line {line} were kept as part of {name}; choose with trim => true or trim => false"
        ));
    }
    let options = ColumnOptions {
        hints: profile.hints,
        zone: options.zone,
        is_key: column.is_key,
        is_declared: column.is_declared,
    };
    let spec =
        ParseSpec::new(&file_column.stats, data_type, name, options).map_err(|error| error.in_file(file))?;
    let rule = conversion_reason(field, column.is_key);
    match &file_column.source {
        &ColumnSource::Position(column) => Ok(ColumnPlan::Data { column, spec, rule }),
        ColumnSource::Partition(value) => {
            let mut builder = ColumnBuilder::new(&spec, 1);
            let mut bad_rows = Vec::new();
            builder.push_text(value.as_deref(), 0);
            let value = builder.finish(&mut bad_rows)?;
            let error = || {
                FileError::new(format!("{rule}, and its folder's name does not; rename the folder"))
                    .in_file(file)
            };
            bad_rows.is_empty().then_some(ColumnPlan::Constant(value)).ok_or_else(error)
        }
    }
}
