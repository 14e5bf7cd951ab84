//! Prints results. Every format but the table streams.

use std::io::{self, BufWriter, Write};
use std::sync::Arc;

use clap::ValueEnum;
use datafusion::arrow::array::{Array, ArrayRef, RecordBatch, StringArray};
use datafusion::arrow::error::ArrowError;
use datafusion::arrow::json::writer::{JsonArray, JsonFormat, LineDelimited};
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::arrow::util::pretty::pretty_format_batches_with_options;
use datafusion::arrow::{csv, json};
use datafusion_insert_new::{Error, Results};
use futures::TryStreamExt;

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Table,
    Csv,
    Json,
    Ndjson,
}

#[derive(Debug)]
pub enum PrintError {
    Statement(Error),
    Output(io::Error),
}

impl From<Error> for PrintError {
    fn from(error: Error) -> Self {
        Self::Statement(error)
    }
}

impl From<io::Error> for PrintError {
    fn from(error: io::Error) -> Self {
        Self::Output(error)
    }
}

impl From<ArrowError> for PrintError {
    fn from(error: ArrowError) -> Self {
        match error {
            ArrowError::IoError(_, error) => Self::Output(error),
            other => Self::Statement(other.into()),
        }
    }
}

pub async fn print(mut results: Results, format: Format) -> Result<(), PrintError> {
    let no_rows = RecordBatch::new_empty(results.schema());
    // The header waits for the first rows, so that a query which fails at once prints nothing.
    let first = results.try_next().await?.unwrap_or(no_rows);
    if first.num_columns() == 0 {
        return Ok(results.into_batches().await.map(drop)?);
    }
    let mut out = BufWriter::new(io::stdout().lock());
    match format {
        Format::Table => {
            let batches = [vec![first], results.into_batches().await?].concat();
            writeln!(
                out,
                "{}",
                pretty_format_batches_with_options(&batches, &FormatOptions::new().with_null("NULL"))?
            )?;
        }
        Format::Csv => {
            out.write_all(&to_csv(&first, true)?)?;
            while let Some(batch) = results.try_next().await? {
                out.write_all(&to_csv(&batch, false)?)?;
            }
        }
        Format::Json => {
            print_json::<JsonArray>(first, results, &mut out).await?;
            writeln!(out)?;
        }
        Format::Ndjson => print_json::<LineDelimited>(first, results, &mut out).await?,
    }
    Ok(out.flush()?)
}

async fn print_json<F: JsonFormat>(
    first: RecordBatch,
    mut rest: Results,
    out: impl Write,
) -> Result<(), PrintError> {
    let mut writer = json::WriterBuilder::new().with_explicit_nulls(true).build::<_, F>(out);
    writer.write(&first)?;
    while let Some(batch) = rest.try_next().await? {
        writer.write(&batch)?;
    }
    Ok(writer.finish()?)
}

/// CSV has no nesting, so lists, structs and maps go as they would be shown.
fn to_csv(batch: &RecordBatch, header: bool) -> Result<Vec<u8>, ArrowError> {
    let mut columns = Vec::new();
    for (field, column) in batch.schema().fields().iter().zip(batch.columns()) {
        let mut column = Arc::clone(column);
        if column.data_type().is_nested() {
            let shown = ArrayFormatter::try_new(&column, &FormatOptions::new().with_null("NULL"))?;
            let texts =
                (0..column.len()).map(|row| column.is_valid(row).then(|| shown.value(row).to_string()));
            let texts = Arc::new(texts.collect::<StringArray>()) as ArrayRef;
            drop(shown);
            column = texts;
        }
        columns.push((field.name().clone(), column));
    }
    let mut bytes = Vec::new();
    csv::WriterBuilder::new()
        .with_header(header)
        .build(&mut bytes)
        .write(&RecordBatch::try_from_iter(columns)?)?;
    Ok(bytes)
}
