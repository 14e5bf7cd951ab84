//! Column statistics for a CSV file. The first and last rows are held back until the whole file has been
//! seen, because they may be units or totals, which must not affect the types.

use std::collections::VecDeque;

use super::layout::Layout;
use super::non_data::{GroupStats, NonDataKind, NonDataRows, RowClass, label, repeats};
use super::records::{Record, Records};
use crate::error::FileError;
use crate::input::Chunk;
use crate::options::{NonDataPolicy, Options};
use crate::values::ValueStats;

/// How many final rows may be a footer: totals can have a note or two below them.
const FOOTER_ROWS: usize = 3;

pub struct RowStats {
    body: GroupStats,
    labelled: GroupStats,
    /// The line of the first row with a label.
    first_label: Option<u64>,
    /// The first and last rows, each with its offset. They are not yet counted in either group.
    head: Vec<(Record<'static>, u64)>,
    tail: VecDeque<(Record<'static>, u64)>,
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
        let (mut stats, mut records) =
            (Self::new(layout), Records::new(chunk.text()?, layout.dialect, chunk.line));
        let held = |record: &Record<'_>| (record.to_owned(), chunk.offset + record.span.start as u64);
        // A ring buffer holds back the latest rows without copying. A row is counted when it drops out.
        let (mut ring, mut next) = (vec![Record::default(); options.skip_last + FOOTER_ROWS + 1], 0);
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

    pub fn classify(mut self, layout: &Layout, options: &Options) -> ClassifiedRows {
        let mut held =
            Vec::from_iter(std::mem::take(&mut self.head).into_iter().chain(std::mem::take(&mut self.tail)));
        let end = held
            .drain(held.len().saturating_sub(options.skip_last)..)
            .next()
            .map_or(u64::MAX, |(_, offset)| offset);
        let start =
            held.drain(..options.skip_first.min(held.len())).next_back().map_or(0, |(_, offset)| offset + 1);
        let mut non_data =
            NonDataRows { policy: options.odd_rows, wanted: start..end, ..NonDataRows::default() };
        let first_offset = held.first().map(|(_, offset)| *offset);
        held.retain(|(record, _)| is_data(layout, record, options));

        let mut warnings = Vec::new();
        let mut is_non_data = |class, kind: NonDataKind, line, fix: &str| {
            let judges = options.odd_rows != NonDataPolicy::Keep;
            warnings.extend((judges && class == RowClass::Suspect).then(|| {
                let what = if kind == NonDataKind::Units { "units" } else { "totals or a footer" };
                format!("line {line} may hold {what}, and was read as data; confirm that with odd_rows => 'keep', or {fix}")
            }));
            judges && class == RowClass::NonData
        };
        if held.len() > 1 && first_offset == Some(held[0].1) {
            let (first, offset) = held.remove(0);
            let mut below = self.body.clone();
            held.iter()
                .filter(|(record, _)| label(record).is_none())
                .for_each(|(record, _)| below.add(layout, record));
            let (class, columns) = GroupStats::of(layout, &first).as_units(&first, &below);
            match !layout.header.is_empty()
                && is_non_data(class, NonDataKind::Units, first.line, "leave it out with skip_first => 1")
            {
                true => non_data.units = Some((offset, columns)),
                false => self.add(layout, &first, options),
            }
        }
        // A subtotal among the last rows belongs with those above it.
        let mut footer =
            held.split_off(held.iter().rposition(|(record, _)| label(record).is_some()).unwrap_or(0));
        held.iter().for_each(|(record, _)| self.add(layout, record, options));
        let mut with_last = self.labelled.clone();
        footer
            .iter()
            .take(1)
            .filter(|(record, _)| label(record).is_some())
            .for_each(|(record, _)| with_last.add(layout, record));
        if self.labelled.rows > 0
            && with_last.rows > self.labelled.rows
            && with_last.as_subtotals(&self.body) == RowClass::NonData
        {
            self.add(layout, &footer.remove(0).0, options);
        }
        let line = self.first_label.unwrap_or_default();
        match is_non_data(
            self.labelled.as_subtotals(&self.body),
            NonDataKind::Totals,
            line,
            "filter such rows out",
        ) {
            true => non_data.labelled_before = footer.first().map_or(u64::MAX, |(_, offset)| *offset),
            false => self.body.merge(&self.labelled),
        }
        for (index, (record, offset)) in footer.iter().enumerate() {
            let (row, rest) = (GroupStats::of(layout, record), footer.len() - index);
            let class = row.as_footer(record, &self.body, rest == 1);
            match is_non_data(
                class,
                NonDataKind::Totals,
                record.line,
                &format!("leave it out with skip_last => {rest}"),
            ) {
                true => non_data.totals.push(*offset),
                false => self.body.merge(&row),
            }
        }
        ClassifiedRows { data: self.body, non_data, warnings }
    }
}
