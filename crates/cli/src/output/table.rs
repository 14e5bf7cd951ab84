//! Results as a table: whole for a pipe or a file, and cut to fit for a terminal.

use std::collections::VecDeque;
use std::ops::Range;

use console::Style;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::arrow::error::ArrowError;
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};

use super::fit::fit;
use super::grid::{ASCII, BOX, ELLIPSIS, Grid, width_of};
use super::{Output, PrintError, Printer};
use crate::terminal::{counted, grouped, printable};

type Row = Vec<String>;

fn cell(text: &str) -> String {
    printable(text).replace('\t', "\\t")
}

fn header(schema: &Schema) -> Row {
    schema.fields().iter().map(|field| cell(field.name())).collect()
}

fn rows(batch: &RecordBatch, range: Range<usize>) -> Result<Vec<Row>, ArrowError> {
    let options = FormatOptions::new().with_null("NULL");
    let columns = batch.columns().iter().map(|column| ArrayFormatter::try_new(column, &options));
    let columns = columns.collect::<Result<Vec<_>, _>>()?;
    range
        .map(|row| columns.iter().map(|column| Ok(cell(&column.value(row).try_to_string()?))).collect())
        .collect()
}

fn widen<'a>(widths: &mut [usize], rows: impl IntoIterator<Item = &'a Row>) {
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
            most_lines: usize::MAX,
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

/// The first and last rows, and the columns that fit. A line below says what is left out.
pub struct Excerpt {
    schema: SchemaRef,
    terminal_width: usize,
    most_rows: usize,
    first: Vec<Row>,
    last: VecDeque<Row>,
    count: u64,
}

impl Excerpt {
    /// Up to this many rows, as in a plan, cells wrap. Beyond it each row keeps to one line.
    const FEW_ROWS: u64 = 5;
    const MOST_LINES: usize = 1000;

    pub fn new(schema: SchemaRef, terminal_width: usize, most_rows: usize) -> Self {
        Self { schema, terminal_width, most_rows, first: Vec::new(), last: VecDeque::new(), count: 0 }
    }

    fn footer(&self, rows_shown: usize, columns_shown: usize) -> String {
        let columns = self.schema.fields().len();
        let mut parts = Vec::new();
        if (rows_shown as u64) < self.count {
            parts.push(format!("{} ({} shown)", counted(self.count, "row"), grouped(rows_shown as u64)));
        } else if self.count != 1 {
            parts.push(counted(self.count, "row"));
        }
        if columns_shown < columns {
            parts.push(format!("{columns} columns ({columns_shown} shown)"));
        }
        if (rows_shown as u64) < self.count || columns_shown < columns {
            parts.push("\\format csv shows all".to_owned());
        }
        if parts.is_empty() {
            String::new()
        } else {
            format!("{}\n", Style::new().dim().apply_to(parts.join("; ")))
        }
    }
}

impl Printer for Excerpt {
    fn batch(&mut self, batch: &RecordBatch, _out: &mut Output<'_>) -> Result<(), PrintError> {
        let (length, most_last) = (batch.num_rows(), self.most_rows / 2);
        let opening = length.min(self.most_rows - most_last - self.first.len());
        self.first.extend(rows(batch, 0..opening)?);
        self.last.extend(rows(batch, opening.max(length.saturating_sub(most_last))..length)?);
        self.last.drain(..self.last.len().saturating_sub(most_last));
        self.count += length as u64;
        Ok(())
    }

    fn finish(&mut self, out: &mut Output<'_>) -> Result<(), PrintError> {
        let (fields, header) = (self.schema.fields(), header(&self.schema));
        let is_plan = fields[0].name() == "plan_type";
        let most_lines = if self.count <= Self::FEW_ROWS || is_plan { Self::MOST_LINES } else { 1 };
        let rows_shown = self.first.len() + self.last.len();
        let gap = ((rows_shown as u64) < self.count).then(|| vec!["⋮".to_owned(); fields.len()]);
        let mut body = Vec::from_iter(self.first.drain(..).chain(gap).chain(self.last.drain(..)));
        if most_lines == 1 {
            body.iter_mut().flatten().for_each(|cell| *cell = cell.replace('\n', "\\n"));
        }
        let mut wanted = vec![0; fields.len()];
        widen(&mut wanted, body.iter().chain([&header]));
        let (columns, widths): (Vec<_>, _) = fit(&wanted, self.terminal_width).into_iter().unzip();
        let is_number = |column: &Option<usize>| column.is_some_and(|at| fields[at].data_type().is_numeric());
        let grid =
            Grid { borders: BOX, aligns_right: columns.iter().map(is_number).collect(), widths, most_lines };
        let draw = |row: &Row, style: Style| {
            let cells =
                columns.iter().map(|column| column.map_or(ELLIPSIS, |at| row[at].as_str()).to_owned());
            grid.row(&Vec::from_iter(cells), &style)
        };
        let mut text = grid.rule(BOX.top) + &draw(&header, Style::new().bold()) + &grid.rule(BOX.middle);
        text.extend(body.iter().map(|row| draw(row, Style::new())));
        text.extend([grid.rule(BOX.bottom), self.footer(rows_shown, columns.iter().flatten().count())]);
        Ok(out.write(text.as_bytes())?)
    }
}
