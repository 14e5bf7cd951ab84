//! Prints results. No format holds a whole result in memory.

mod csv;
mod excerpt;
mod fit;
mod grid;
mod json;
mod table;

use std::io::{self, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use clap::ValueEnum;
use console::Term;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::error::ArrowError;
use datafusion_insert_new::Error;
use futures::{Stream, TryStreamExt};

use crate::progress::Bar;
use crate::terminal::printable;

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Table,
    Csv,
    Spreadsheet,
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

#[derive(Debug, Clone, Copy)]
pub struct Layout {
    pub format: Format,
    /// How many rows of a table a terminal shows.
    pub max_rows: usize,
}

/// Turns batches into text. The first batch may have no rows.
trait Printer {
    fn batch(&mut self, batch: &RecordBatch, out: &mut Output<'_>) -> Result<(), PrintError>;

    fn finish(&mut self, _out: &mut Output<'_>) -> Result<(), PrintError> {
        Ok(())
    }
}

pub async fn print(
    schema: SchemaRef,
    mut batches: impl Stream<Item = Result<RecordBatch, Error>> + Unpin,
    layout: Layout,
    bar: &mut Bar,
) -> Result<(), PrintError> {
    // The header waits for the first rows, so that a query which fails at once prints nothing.
    let first = batches.try_next().await?.unwrap_or(RecordBatch::new_empty(schema));
    if first.num_columns() == 0 {
        while batches.try_next().await?.is_some() {}
        return Ok(());
    }
    let mut out = Output::new(bar);
    let mut printer: Box<dyn Printer> = match layout.format {
        Format::Table if out.is_terminal => {
            Box::new(excerpt::Excerpt::new(first.schema(), Term::stdout().size().1.into(), layout.max_rows))
        }
        Format::Table => Box::new(table::Whole::new(&first.schema())),
        Format::Csv => Box::new(csv::Csv::exact()),
        Format::Spreadsheet => Box::new(csv::Csv::for_spreadsheet()),
        Format::Json => Box::new(json::Json::array()),
        Format::Ndjson => Box::new(json::Json::lines()),
    };
    printer.batch(&first, &mut out)?;
    while let Some(batch) = batches.try_next().await? {
        printer.batch(&batch, &mut out)?;
    }
    printer.finish(&mut out)
}

/// Prints text that is no result, such as help.
pub fn print_text(text: &str) -> io::Result<()> {
    Output::new(&mut Bar::default()).write(printable(text).as_bytes())
}

static IS_WRITING: AtomicBool = AtomicBool::new(false);

/// Whether a write to standard output is under way, and perhaps stuck.
pub fn is_writing() -> bool {
    IS_WRITING.load(Ordering::Relaxed)
}

/// Standard output.
struct Output<'a> {
    is_terminal: bool,
    /// The progress bar, until the first write, which may have to stop it.
    bar: Option<&'a mut Bar>,
}

impl<'a> Output<'a> {
    fn new(bar: &'a mut Bar) -> Self {
        Self { is_terminal: io::stdout().is_terminal(), bar: Some(bar) }
    }

    /// For the user's data, in whole characters. A pipe or a file gets every byte as it is.
    fn write_data(&mut self, bytes: &[u8]) -> io::Result<()> {
        match self.is_terminal {
            true => self.write(printable(&String::from_utf8_lossy(bytes)).as_bytes()),
            false => self.write(bytes),
        }
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        // A pipe may well lead to the same screen.
        let goes_to_file = || std::fs::metadata("/dev/stdout").is_ok_and(|target| target.is_file());
        if let Some(bar) = self.bar.take().filter(|bar| bar.is_running() && !goes_to_file()) {
            bar.stop();
        }
        let mut out = io::stdout().lock();
        IS_WRITING.store(true, Ordering::Relaxed);
        let written = out.write_all(bytes).and_then(|()| out.flush());
        IS_WRITING.store(false, Ordering::Relaxed);
        written
    }
}
