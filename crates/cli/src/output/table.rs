//! Results as a table: their cells, and the whole of them for a pipe or a file.

use std::ops::Range;

use console::Style;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::Schema;
use datafusion::arrow::error::ArrowError;
use insert_new_common::display::formatter;

use super::grid::{ASCII, Grid, width_of};
use super::{Output, PrintError, Printer};
use crate::terminal::printable;

pub type Row = Vec<String>;

fn cell(text: &str) -> String {
    printable(text).replace('\t', "\\t")
}

pub fn header(schema: &Schema) -> Row {
    schema.fields().iter().map(|field| cell(field.name())).collect()
}

pub fn rows(batch: &RecordBatch, range: Range<usize>) -> Result<Vec<Row>, ArrowError> {
    let columns = batch.columns().iter().map(|column| formatter(column));
    let columns = columns.collect::<Result<Vec<_>, _>>()?;
    range
        .map(|row| columns.iter().map(|column| Ok(cell(&column.value(row).try_to_string()?))).collect())
        .collect()
}

pub fn widen<'a>(widths: &mut [usize], rows: impl IntoIterator<Item = &'a Row>) {
    for (column, cell) in rows.into_iter().flat_map(|row| row.iter().enumerate()) {
        widths[column] = widths[column].max(width_of(cell));
    }
}

/// Every row and every character. Rows are measured a block at a time, so a later block may be wider.
pub struct Whole {
    grid: Grid,
    header: Option<Row>,
    block: Vec<Row>,
}

impl Whole {
    const BLOCK_ROWS: usize = 10_000;

    pub fn new(schema: &Schema) -> Self {
        let columns = schema.fields().len();
        let grid = Grid {
            borders: ASCII,
            widths: vec![0; columns],
            aligns_right: vec![false; columns],
            max_lines: usize::MAX,
        };
        Self { grid, header: Some(header(schema)), block: Vec::new() }
    }

    fn write_block(&mut self, out: &mut Output<'_>) -> Result<(), PrintError> {
        const BUFFER_BYTES: usize = 64 << 10;
        widen(&mut self.grid.widths, self.header.iter().chain(&self.block));
        let (grid, plain, mut text) = (&self.grid, Style::new(), String::new());
        if let Some(header) = self.header.take() {
            text = grid.rule(ASCII.top) + &grid.row(&header, &plain) + &grid.rule(ASCII.middle);
        }
        for row in self.block.drain(..) {
            text += &grid.row(&row, &plain);
            if text.len() > BUFFER_BYTES {
                out.write(std::mem::take(&mut text).as_bytes())?;
            }
        }
        Ok(out.write(text.as_bytes())?)
    }
}

impl Printer for Whole {
    fn batch(&mut self, batch: &RecordBatch, out: &mut Output<'_>) -> Result<(), PrintError> {
        self.block.extend(rows(batch, 0..batch.num_rows())?);
        if self.block.len() >= Self::BLOCK_ROWS { self.write_block(out) } else { Ok(()) }
    }

    fn finish(&mut self, out: &mut Output<'_>) -> Result<(), PrintError> {
        self.write_block(out)?;
        Ok(out.write(self.grid.rule(ASCII.bottom).as_bytes())?)
    }
}
