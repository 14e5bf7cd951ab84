//! Results as a table that is cut to fit a terminal.

use std::collections::VecDeque;

use console::Style;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;

use super::fit::fit;
use super::grid::{BOX, ELLIPSIS, Grid};
use super::table::{Row, header, rows, widen};
use super::{Output, PrintError, Printer};
use crate::terminal::{counted, grouped};

/// The first and last rows, and the columns that fit. A line below says what is left out.
pub struct Excerpt {
    schema: SchemaRef,
    terminal_width: usize,
    max_rows: usize,
    first: Vec<Row>,
    last: VecDeque<Row>,
    count: u64,
}

impl Excerpt {
    /// Up to this many rows, cells wrap, and columns that do not fit side by side go one below another.
    const FEW_ROWS: u64 = 5;
    const MAX_LINES: usize = 1000;

    pub fn new(schema: SchemaRef, terminal_width: usize, max_rows: usize) -> Self {
        Self { schema, terminal_width, max_rows, first: Vec::new(), last: VecDeque::new(), count: 0 }
    }

    /// A table with a rule before each group of rows, and how many of the columns it shows.
    fn draw(&self, header: &Row, groups: &[Vec<Row>], numbers: &[bool], wraps: bool) -> (String, usize) {
        let mut wanted = vec![0; header.len()];
        widen(&mut wanted, groups.iter().flatten().chain([header]));
        let (columns, widths): (Vec<_>, _) = fit(&wanted, self.terminal_width).into_iter().unzip();
        let aligns_right = columns.iter().map(|column| column.is_some_and(|at| numbers[at])).collect();
        let grid =
            Grid { borders: BOX, aligns_right, widths, max_lines: if wraps { Self::MAX_LINES } else { 1 } };
        let line = |row: &Row, style: Style| {
            let cells =
                columns.iter().map(|column| column.map_or(ELLIPSIS, |at| row[at].as_str()).to_owned());
            grid.row(&Vec::from_iter(cells), &style)
        };
        let mut text = grid.rule(BOX.top) + &line(header, Style::new().bold());
        for rows in groups {
            text += &grid.rule(BOX.middle);
            text.extend(rows.iter().map(|row| line(row, Style::new())));
        }
        (text + &grid.rule(BOX.bottom), columns.iter().flatten().count())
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
        let length = batch.num_rows();
        let max_last = self.max_rows / 2;
        let opening = length.min(self.max_rows - max_last - self.first.len());
        self.first.extend(rows(batch, 0..opening)?);
        self.last.extend(rows(batch, opening.max(length.saturating_sub(max_last))..length)?);
        self.last.drain(..self.last.len().saturating_sub(max_last));
        self.count += length as u64;
        Ok(())
    }

    fn finish(&mut self, out: &mut Output<'_>) -> Result<(), PrintError> {
        let fields = self.schema.fields();
        let header = header(&self.schema);
        let wraps = self.count <= Self::FEW_ROWS || fields[0].name() == "plan_type";
        let rows_shown = self.first.len() + self.last.len();
        let gap = ((rows_shown as u64) < self.count).then(|| vec!["⋮".to_owned(); fields.len()]);
        let mut body = Vec::from_iter(self.first.drain(..).chain(gap).chain(self.last.drain(..)));
        if !wraps {
            body.iter_mut().flatten().for_each(|cell| *cell = cell.replace('\n', "\\n"));
        }
        let numbers = Vec::from_iter(fields.iter().map(|field| field.data_type().is_numeric()));
        let (mut table, mut columns_shown) = self.draw(&header, std::slice::from_ref(&body), &numbers, wraps);
        if columns_shown < fields.len() && wraps && !body.is_empty() {
            let upright = |row: Row| {
                Vec::from_iter(header.iter().zip(row).map(|(name, cell)| vec![name.clone(), cell]))
            };
            let records = Vec::from_iter(body.into_iter().map(upright));
            (table, columns_shown) = (
                self.draw(&vec!["column".into(), "value".into()], &records, &[false; 2], true).0,
                fields.len(),
            );
        }
        Ok(out.write((table + &self.footer(rows_shown, columns_shown)).as_bytes())?)
    }
}
