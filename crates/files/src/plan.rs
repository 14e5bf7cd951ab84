//! How one file fills the columns that a query asks for.

use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::array::{ArrayRef, StringViewArray, new_null_array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, SchemaRef};
use datafusion_insert_new::{Error, Result};
use encoding_rs::Encoding;
use insert_new_delta::expression::type_name;
use insert_new_delta::write::{check_conversion, conversion_reason, plain_type};
use serde::{Deserialize, Serialize};

use crate::columnar::{StoredType, common_type};
use crate::error::{FileError, quoted};
use crate::format::Format;
use crate::input::{CHUNK_BYTES, Input};
use crate::layout::Layout;
use crate::options::{NonDataPolicy, Options, ParquetSettings};
use crate::profile::{ColumnValues, FileProfile};
use crate::values::{ColumnBuilder, ColumnOptions, ColumnStats, ParseSpec};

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

#[derive(Debug, Clone)]
pub struct Column {
    pub kind: ColumnKind,
    /// Whether the user or the target chose its type.
    pub is_declared: bool,
    pub is_key: bool,
    pub is_required: bool,
    /// Texts such as `n.a.` that the query looks for, with the type of all other values. The column is text.
    pub placeholders: Option<(Vec<String>, DataType)>,
}

impl Column {
    /// One that the reader adds to those of the files.
    pub fn added(kind: ColumnKind) -> Self {
        Self { kind, is_declared: true, is_key: false, is_required: false, placeholders: None }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ColumnKind {
    /// A column of the files, by its key in [`FileProfile::columns`].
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
    /// Only text has one.
    pub layout: Option<Layout>,
    pub parquet: ParquetSettings,
    /// How many columns the file itself has.
    pub width: usize,
    pub schema: SchemaRef,
    /// One for each column of `schema`.
    pub columns: Vec<ColumnPlan>,
    pub chunk_bytes: usize,
    pub rows: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ColumnPlan {
    Text {
        /// Its position in the file.
        column: usize,
        spec: ParseSpec,
        /// The reason to report for a value that does not convert.
        rule: String,
    },
    Typed(TypedColumn),
    /// An array of one value, repeated for every row.
    Constant(#[serde(with = "crate::serde_helpers::array")] ArrayRef),
    Line,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct TypedColumn {
    /// Its position in the file.
    pub column: usize,
    pub stored: StoredType,
    pub is_key: bool,
    /// Whether a value that would be rounded is a bad one.
    pub is_exact: bool,
    #[serde(with = "crate::serde_helpers::zone")]
    pub zone: Option<Tz>,
}

impl FilePlan {
    /// `None` for a file with nothing in it.
    pub fn new(
        scan: &ScanConfig<'_>,
        profile: &FileProfile,
        warn: &mut dyn FnMut(String),
    ) -> Result<Option<Self>> {
        if profile.is_empty {
            return Ok(None);
        }
        let mut layout = profile.layout.clone();
        let schema = scan.projected_schema;
        let mut columns = Vec::new();
        for (&index, field) in scan.projection.iter().zip(&schema.fields) {
            columns.push(plan_column(scan, profile, (&scan.columns[index], field), warn)?);
        }
        if let Some(Layout::Csv(csv)) = &mut layout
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
            (None, _) => 0,
            (Some(Layout::Csv(_)), false) => {
                columns.iter().filter(|column| !matches!(column, ColumnPlan::Text { .. })).count()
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
            parquet: scan.options.parquet,
            width: profile
                .columns
                .values()
                .filter(|column| !matches!(column.values, ColumnValues::Folder { .. }))
                .count(),
            layout,
            columns,
        }))
    }
}

impl FilePlan {
    /// Whether a typed column can have a value that does not fit.
    pub fn may_reject(&self) -> bool {
        self.columns.iter().zip(&self.schema.fields).any(|(column, field)| {
            matches!(column, ColumnPlan::Typed(TypedColumn { stored, is_key, .. })
                if stored.data_type != *field.data_type() || (stored.is_int96 && *is_key))
        })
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
    let file_column = match &column.kind {
        ColumnKind::Data(key) => profile.columns.get(key),
        ColumnKind::File => {
            return Ok(ColumnPlan::Constant(Arc::new(StringViewArray::from_iter_values([file]))));
        }
        ColumnKind::Line => return Ok(ColumnPlan::Line),
    };
    let Some(file_column) = file_column else {
        if profile.rows > 0
            && column.is_required
            && !scan.options.earlier_members.contains(&name.to_lowercase())
        {
            return Err(lacks_key(file, name));
        }
        if profile.rows > 0 && scan.format != Format::Json {
            warn(format!("it has no column {name}, so that is NULL in its rows"));
        }
        return Ok(ColumnPlan::Constant(new_null_array(data_type, 1)));
    };
    let plan = match &file_column.values {
        ColumnValues::Typed { position, stored } => {
            plan_typed(scan, (*position, stored), (column, field), warn).map(ColumnPlan::Typed)
        }
        ColumnValues::Text { position, stats } => parse_spec(scan, profile, stats, (column, field), warn)
            .map(|(spec, rule)| ColumnPlan::Text { column: *position, spec, rule }),
        ColumnValues::Folder { value, stats } => {
            let (spec, rule) = parse_spec(scan, profile, stats, (column, field), warn)
                .map_err(|error| error.in_file(file))?;
            let mut bad_rows = Vec::new();
            let (constant, fits) = if scan.format.is_text() || column.is_declared {
                let mut builder = ColumnBuilder::new(&spec, 1);
                builder.push_text(value.as_deref(), 0);
                (builder.finish(&mut bad_rows)?, bad_rows.is_empty())
            } else {
                // The column is text, or has the type that other files give it.
                let constant = cast(&StringViewArray::from(vec![value.as_deref()]), data_type)?;
                (Arc::clone(&constant), constant.is_valid(0) == value.is_some())
            };
            let error =
                || FileError::new(format!("{rule}, and its folder's name does not; rename the folder"));
            fits.then_some(ColumnPlan::Constant(constant)).ok_or_else(error)
        }
    };
    plan.map_err(|error| error.in_file(file))
}

pub fn lacks_key(file: &str, column: &str) -> Error {
    let message = format!(
        "it has no column {column}, which is a key or part of one; correct the file, or leave it out"
    );
    FileError::new(message).in_file(file)
}

fn plan_typed(
    scan: &ScanConfig<'_>,
    (position, stored): (usize, &StoredType),
    (column, field): (&Column, &Field),
    warn: &mut dyn FnMut(String),
) -> Result<TypedColumn, FileError> {
    let (name, from, to) = (field.name(), &stored.data_type, field.data_type());
    if from != to && !stored.is_all_null {
        // A file that has arrived since a view was made had no say in its types.
        let fits =
            || !column.is_declared && common_type([to, from]).is_some_and(|common| common.data_type == *to);
        if let Some(cause) = check_conversion(from, to).err().filter(|_| !fits()) {
            return Err(FileError::new(format!("in column {name}, {cause}")));
        }
        if to.is_string() && !plain_type(from).is_string() && !from.is_null() && !column.is_declared {
            let (from, function) = (type_name(from), scan.format.function());
            warn(format!(
                "column {name} is {from} here and text in another file, so it is read as text; choose with \
                 {function}(..., types => '{name} TYPE')"
            ));
        }
    }
    // The clock reading of an INT96 does not depend on the session.
    let keeps_clock = stored.is_int96 && matches!(to, DataType::Timestamp(_, None));
    Ok(TypedColumn {
        column: position,
        stored: stored.clone(),
        is_key: column.is_key,
        is_exact: column.is_key || !column.is_declared,
        zone: scan.options.zone.filter(|_| !keeps_clock),
    })
}

/// How to parse a column of text, and the reason to report for a value that does not convert.
fn parse_spec(
    scan: &ScanConfig<'_>,
    profile: &FileProfile,
    stats: &ColumnStats,
    (column, field): (&Column, &Field),
    warn: &mut dyn FnMut(String),
) -> Result<(ParseSpec, String), FileError> {
    let name = field.name();
    let data_type = column.placeholders.as_ref().map_or(field.data_type(), |(_, data_type)| data_type);
    if let (Some(padded), DataType::Utf8View, Format::Csv, None) =
        (&stats.scalars.padded, data_type, scan.format, scan.options.trim)
    {
        let text = quoted(&padded.text);
        let line = padded.line;
        warn(format!(
            "the spaces around {text} on line {line} were kept as part of {name}; choose with trim => true or trim => false"
        ));
    }
    let options = ColumnOptions {
        hints: profile.hints,
        zone: scan.options.zone,
        is_key: column.is_key,
        is_declared: column.is_declared,
    };
    let mut spec = ParseSpec::new(stats, data_type, name, options)?;
    if let (ParseSpec::Scalar(scalar), Some((placeholders, _))) = (&mut spec, &column.placeholders) {
        scalar.placeholders.clone_from(placeholders);
    }
    Ok((spec, conversion_reason(&Field::new(name, data_type.clone(), true), column.is_key)))
}
