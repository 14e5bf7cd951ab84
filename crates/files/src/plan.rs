//! How one file fills the columns that a query asks for.

use std::sync::Arc;

use arrow::array::{ArrayRef, StringViewArray, new_null_array};
use arrow::datatypes::{DataType, Field, SchemaRef};
use datafusion_insert_new::Result;
use datafusion_insert_new::hooks::conversion_reason;
use encoding_rs::Encoding;
use serde::{Deserialize, Serialize};

use crate::format::Format;
use crate::input::{CHUNK_BYTES, Input};
use crate::layout::Layout;
use crate::options::{OddRows, Options};
use crate::problem::{Problem, quoted};
use crate::survey::{Seat, Survey};
use crate::values::{ColumnBuilder, Reading, Setting};

/// Up to this many columns that a row need not spell, a chunk has its full size.
const FREE_COLUMNS: usize = 24;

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
    pub role: Role,
    /// Whether the user or the target chose its type.
    pub is_declared: bool,
    pub is_key: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Role {
    /// A column of the files, by its name in lower case.
    Own(String),
    File,
    Line,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct FilePlan {
    pub input: Input,
    #[serde(with = "crate::portable::encoding")]
    pub encoding: Option<&'static Encoding>,
    pub format: Format,
    pub layout: Layout,
    pub schema: SchemaRef,
    /// One for each column of `schema`.
    pub fills: Vec<Fill>,
    pub chunk_bytes: usize,
    pub rows: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Fill {
    Own {
        /// Its position in the file.
        column: usize,
        reading: Reading,
        /// What a bad value breaks.
        rule: String,
    },
    /// One value.
    Constant(#[serde(with = "crate::portable::array")] ArrayRef),
    Line,
}

impl FilePlan {
    /// `None` for a file with nothing in it.
    pub fn new(scan: &ScanConfig<'_>, survey: &Survey, warn: &mut dyn FnMut(String)) -> Result<Option<Self>> {
        let Some(mut layout) = survey.layout.clone() else { return Ok(None) };
        let schema = scan.projected_schema;
        let mut fills = Vec::new();
        for (&index, field) in scan.projection.iter().zip(&schema.fields) {
            fills.push(fill(scan, survey, (&scan.columns[index], field), warn)?);
        }
        if let Layout::Csv(csv) = &mut layout
            && csv.odd.treatment == OddRows::Reject
            && csv
                .odd
                .units
                .as_ref()
                .is_some_and(|(_, columns)| columns.iter().all(|&at| is_declared_text(scan, &csv.names[at])))
        {
            warn(
                "its first row has words where the others have numbers or dates, and was read as data; \
                  say what it is with odd_rows => 'keep' or odd_rows => 'skip'"
                    .into(),
            );
            Arc::make_mut(csv).odd.units = None;
        }
        let unspelt = match (&layout, scan.options.pad_rows) {
            (Layout::Csv(_), false) => fills.iter().filter(|fill| !matches!(fill, Fill::Own { .. })).count(),
            _ => schema.flattened_fields().len(),
        };
        Ok(Some(Self {
            input: survey.input.clone(),
            encoding: survey.encoding,
            format: scan.format,
            schema: Arc::clone(schema),
            chunk_bytes: (CHUNK_BYTES * FREE_COLUMNS / unspelt.max(FREE_COLUMNS)).max(1024),
            rows: survey.rows,
            layout,
            fills,
        }))
    }
}

fn is_declared_text(scan: &ScanConfig<'_>, name: &str) -> bool {
    let role = Role::Own(name.to_lowercase());
    let mut columns = scan.columns.iter().zip(&scan.table_schema.fields);
    columns.any(|(column, field)| column.role == role && column.is_declared && field.data_type().is_string())
}

fn fill(
    scan: &ScanConfig<'_>,
    survey: &Survey,
    (column, field): (&Column, &Field),
    warn: &mut dyn FnMut(String),
) -> Result<Fill> {
    let (file, name, data_type, options) =
        (&survey.input.name, field.name(), field.data_type(), scan.options);
    let own = match &column.role {
        Role::Own(key) => survey.columns.get(key),
        Role::File => return Ok(Fill::Constant(Arc::new(StringViewArray::from_iter_values([file])))),
        Role::Line => return Ok(Fill::Line),
    };
    let Some(own) = own else {
        if survey.rows > 0 && column.is_key {
            let problem =
                format!("it has no column {name}, which is a key; correct its header, or leave the file out");
            return Err(Problem::whole(problem).of(file));
        }
        if survey.rows > 0 && scan.format == Format::Csv {
            warn(format!("it has no column {name}, so that is NULL in its rows"));
        }
        return Ok(Fill::Constant(new_null_array(data_type, 1)));
    };
    if let (Some(padded), DataType::Utf8View, Format::Csv, None) =
        (&own.node.scalars.padded, data_type, scan.format, options.trim)
    {
        let (text, line) = (quoted(&padded.text), padded.line);
        warn(format!(
            "the spaces around {text} on line {line} were kept as part of {name}; choose with trim => true or trim => false"
        ));
    }
    let setting = Setting {
        habits: survey.habits,
        zone: options.zone,
        is_key: column.is_key,
        is_declared: column.is_declared,
    };
    let reading = Reading::new(&own.node, data_type, name, setting).map_err(|problem| problem.of(file))?;
    let rule = conversion_reason(field, column.is_key);
    match &own.seat {
        &Seat::Position(column) => Ok(Fill::Own { column, reading, rule }),
        Seat::Folder(value) => {
            let (mut builder, mut unfit) = (ColumnBuilder::new(&reading, 1), Vec::new());
            builder.push_text(value.as_deref(), 0);
            let value = builder.finish(&mut unfit)?;
            let problem = || {
                Problem::whole(format!("{rule}, and its folder's name does not; rename the folder")).of(file)
            };
            unfit.is_empty().then_some(Fill::Constant(value)).ok_or_else(problem)
        }
    }
}
