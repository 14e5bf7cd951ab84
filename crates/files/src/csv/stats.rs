//! Column statistics for a CSV file. The first and last rows are held back until the whole file has been
//! seen, because they may be units or totals, which must not affect the types.

use std::collections::VecDeque;
use std::ops::Range;

use super::layout::Layout;
use super::non_data::{GroupStats, NonDataRows, RowClass, label, repeats};
use super::records::{Record, Records};
use crate::error::FileError;
use crate::input::Chunk;
use crate::options::{NonDataPolicy, Options};
use crate::values::ValueStats;

/// How many final rows may be a footer: totals can have a note or two below them.
const FOOTER_ROWS: usize = 3;
const TOTALS: &str = "totals or a footer";

/// A row that is not yet classified, and its offset.
type HeldRow = (Record<'static>, u64);

pub struct RowStats {
    body: GroupStats,
    labelled: GroupStats,
    /// The line of the first row with a label.
    first_label: Option<u64>,
    /// The first and last rows, which are not yet counted in either group.
    head: Vec<HeldRow>,
    tail: VecDeque<HeldRow>,
}

/// Statistics on the data rows, and where the other rows are.
pub struct ClassifiedRows {
    pub data: GroupStats,
    pub non_data: NonDataRows,
    pub warnings: Vec<String>,
}

impl GroupStats {
    fn new(layout: &Layout) -> Self {
        Self { rows: 0, columns: vec![ValueStats::default(); layout.names.len()] }
    }

    fn of(layout: &Layout, record: &Record<'_>) -> Self {
        let mut group = Self::new(layout);
        group.add(layout, record);
        group
    }

    #[inline]
    fn add(&mut self, layout: &Layout, record: &Record<'_>) {
        self.rows += 1;
        for (column, field) in self.columns.iter_mut().zip(&record.fields) {
            if let Some(text) = layout.value(field) {
                column.add(text, record.line);
            }
        }
    }

    fn merge(&mut self, other: &Self) {
        self.rows += other.rows;
        self.columns.iter_mut().zip(&other.columns).for_each(|(ours, theirs)| ours.merge(theirs));
    }
}

#[inline]
fn is_data(layout: &Layout, record: &Record<'_>, options: &Options) -> bool {
    !layout.is_ragged(record) && (options.odd_rows == NonDataPolicy::Keep || !repeats(record, &layout.header))
}

impl RowStats {
    pub fn new(layout: &Layout) -> Self {
        let (body, labelled) = (GroupStats::new(layout), GroupStats::new(layout));
        Self { body, labelled, first_label: None, head: Vec::new(), tail: VecDeque::new() }
    }

    pub fn of(layout: &Layout, chunk: &Chunk, options: &Options) -> Result<Self, FileError> {
        let mut stats = Self::new(layout);
        let mut records = Records::new(chunk.text()?, layout.dialect, chunk.line);
        let held = |record: &Record<'_>| (record.to_owned(), chunk.offset + record.span.start as u64);
        // A ring buffer holds back the latest rows without copying. A row is counted when it drops out.
        let mut ring = vec![Record::default(); options.skip_last + FOOTER_ROWS + 1];
        let mut next = 0;
        while records.read(&mut ring[next])? {
            if ring[next].is_blank() {
            } else if stats.head.len() <= options.skip_first {
                stats.head.push(held(&ring[next]));
            } else {
                next = if next + 1 == ring.len() { 0 } else { next + 1 };
                if !ring[next].fields.is_empty() {
                    stats.add(layout, &ring[next], options);
                }
            }
        }
        ring.rotate_left(next);
        stats.tail = ring[1..].iter().filter(|record| !record.fields.is_empty()).map(held).collect();
        Ok(stats)
    }

    #[inline]
    fn add(&mut self, layout: &Layout, record: &Record<'_>, options: &Options) {
        if !is_data(layout, record, options) {
        } else if label(record).is_some() {
            self.first_label = self.first_label.into_iter().chain([record.line]).min();
            self.labelled.add(layout, record);
        } else {
            self.body.add(layout, record);
        }
    }

    pub fn merge(&mut self, next: Self, layout: &Layout, options: &Options) {
        self.body.merge(&next.body);
        self.labelled.merge(&next.labelled);
        self.first_label = self.first_label.into_iter().chain(next.first_label).min();
        for held in next.head.into_iter().chain(next.tail) {
            match self.head.len() <= options.skip_first {
                true => self.head.push(held),
                false => self.tail.push_back(held),
            }
        }
        while self.tail.len() > options.skip_last + FOOTER_ROWS
            && let Some((inner, _)) = self.tail.pop_front()
        {
            self.add(layout, &inner, options);
        }
    }

    /// Decides which of the held-back and labelled rows are data, once the whole file has been merged.
    pub fn classify(mut self, layout: &Layout, options: &Options) -> ClassifiedRows {
        let mut held: Vec<_> = self.head.drain(..).chain(self.tail.drain(..)).collect();
        let wanted = drop_skipped(&mut held, options);
        let first_offset = held.first().map(|(_, offset)| *offset);
        held.retain(|(record, _)| is_data(layout, record, options));

        let non_data = NonDataRows { policy: options.odd_rows, wanted, ..NonDataRows::default() };
        let mut classifier = Classifier { layout, options, stats: self, non_data, warnings: Vec::new() };
        if held.len() > 1 && first_offset == Some(held[0].1) {
            classifier.first_row(held.remove(0), &held);
        }
        let footer = classifier.split_off_footer(held);
        classifier.subtotals(&footer);
        classifier.footer(&footer);
        let Classifier { stats, non_data, warnings, .. } = classifier;
        ClassifiedRows { data: stats.body, non_data, warnings }
    }
}

/// Applies `skip_first` and `skip_last`, and returns the range of offsets that remains.
fn drop_skipped(held: &mut Vec<HeldRow>, options: &Options) -> Range<u64> {
    let first_after = held.drain(held.len().saturating_sub(options.skip_last)..).next();
    let last_before = held.drain(..options.skip_first.min(held.len())).next_back();
    last_before.map_or(0, |(_, offset)| offset + 1)..first_after.map_or(u64::MAX, |(_, offset)| offset)
}

/// Moves each undecided row either into `stats.body` or into `non_data`.
struct Classifier<'a> {
    layout: &'a Layout,
    options: &'a Options,
    stats: RowStats,
    non_data: NonDataRows,
    warnings: Vec<String>,
}

impl Classifier<'_> {
    fn first_row(&mut self, (first, offset): HeldRow, rest: &[HeldRow]) {
        let mut below = self.stats.body.clone();
        for (record, _) in rest.iter().filter(|(record, _)| label(record).is_none()) {
            below.add(self.layout, record);
        }
        let (class, columns) = GroupStats::of(self.layout, &first).as_units(&first, &below);
        let fix = "leave it out with skip_first => 1";
        if !self.layout.header.is_empty() && self.excludes(class, "units", first.line, fix) {
            self.non_data.units = Some((offset, columns));
        } else {
            self.stats.add(self.layout, &first, self.options);
        }
    }

    /// Returns the rows from the last labelled one on, or all if none has a label, and counts the others.
    fn split_off_footer(&mut self, mut held: Vec<HeldRow>) -> Vec<HeldRow> {
        let last_label = held.iter().rposition(|(record, _)| label(record).is_some());
        let mut footer = held.split_off(last_label.unwrap_or(0));
        held.iter().for_each(|(record, _)| self.stats.add(self.layout, record, self.options));
        // The last labelled row may be one more subtotal, and then belongs with the earlier ones.
        if last_label.is_some() && self.stats.labelled.rows > 0 {
            let mut with_last = self.stats.labelled.clone();
            with_last.add(self.layout, &footer[0].0);
            if with_last.as_subtotals(&self.stats.body) == RowClass::NonData {
                self.stats.add(self.layout, &footer.remove(0).0, self.options);
            }
        }
        footer
    }

    fn subtotals(&mut self, footer: &[HeldRow]) {
        let class = self.stats.labelled.as_subtotals(&self.stats.body);
        if self.excludes(class, TOTALS, self.stats.first_label.unwrap_or_default(), "filter such rows out") {
            self.non_data.labelled_before = footer.first().map_or(u64::MAX, |(_, offset)| *offset);
        } else {
            self.stats.body.merge(&self.stats.labelled);
        }
    }

    fn footer(&mut self, footer: &[HeldRow]) {
        for (index, (record, offset)) in footer.iter().enumerate() {
            let row = GroupStats::of(self.layout, record);
            let rest = footer.len() - index;
            let class = row.as_footer(record, &self.stats.body, rest == 1);
            if self.excludes(class, TOTALS, record.line, &format!("leave it out with skip_last => {rest}")) {
                self.non_data.totals.push(*offset);
            } else {
                self.stats.body.merge(&row);
            }
        }
    }

    /// Whether a row of this class is kept out of the data. A suspect row stays in, with a warning.
    fn excludes(&mut self, class: RowClass, what: &str, line: u64, fix: &str) -> bool {
        let is_enabled = self.options.odd_rows != NonDataPolicy::Keep;
        if is_enabled && class == RowClass::Suspect {
            self.warnings.push(format!(
                "line {line} may hold {what}, and was read as data; confirm that with odd_rows => 'keep', or {fix}"
            ));
        }
        is_enabled && class == RowClass::NonData
    }
}
