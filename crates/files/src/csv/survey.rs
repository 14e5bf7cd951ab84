//! The first pass over a file: evidence on each column, kept apart from that of odd rows.

use std::sync::Arc;

use datafusion_insert_new::Result;
use futures::TryStreamExt;

use super::Layout;
use super::odd::{Group, OddRows, label, repeats};
use super::records::{Record, Records};
use crate::format;
use crate::input::{CHUNK_BYTES, Chunk, LONGEST_SAMPLE, Sample, Text, blocking};
use crate::options::{self, Options};
use crate::problem::Problem;
use crate::survey::Findings;
use crate::values::Evidence;

pub async fn survey(text: Text, name: &str, options: &Arc<Options>) -> Result<Findings> {
    let (file, given) = (name.to_owned(), Arc::clone(options));
    let detect = move |text: &mut Text| {
        let Sample { text, is_whole } = text.sample(given.skip.unwrap_or(0))?;
        let layout = Layout::detect(text, &given).map_err(|problem| problem.of(&file))?;
        if !is_whole
            && layout
                .as_ref()
                .is_none_or(|layout| layout.start == text.len() && !text.ends_with(['\n', '\r']))
        {
            let limit = LONGEST_SAMPLE >> 20;
            let problem = format!(
                "no header ends within the limit of {limit} MiB; check that the file is delimited text"
            );
            return Err(Problem::whole(problem).of(&file));
        }
        Ok(layout)
    };
    let (text, Some(layout)) = text.with(detect).await? else { return Ok(Findings::default()) };
    let layout = Arc::new(layout);
    let keeps_odd = options.odd_rows == options::OddRows::Keep;
    let tally = |chunk: Chunk| {
        let (layout, file) = (Arc::clone(&layout), name.to_owned());
        blocking(move || Tally::of(&layout, &chunk, keeps_odd).map_err(|problem| problem.of(&file)))
    };
    let chunks = text.chunks(format::Layout::Csv(Arc::clone(&layout)), CHUNK_BYTES);
    let (mut tallies, mut all) = (chunks.map_ok(tally).try_buffered(options.workers), Tally::new(&layout));
    while let Some(tally) = tallies.try_next().await? {
        all.merge(tally, &layout);
    }
    let (body, odd) = all.settle(&layout, options.odd_rows);

    let mut warnings = Vec::new();
    warnings.extend(layout.below_title.map(|line| {
        format!("the header is on line {line}, and what stands above it was passed over; skip => {} confirms that", line - 1)
    }));
    // A spacer between columns is no column.
    let is_spacer = |index: usize, evidence: &Evidence| {
        options.names.is_none()
            && evidence.filled == 0
            && layout.header.get(index).is_some_and(String::is_empty)
    };
    let columns = layout.names.iter().zip(body.columns).enumerate();
    let columns = columns.filter(|(index, (_, evidence))| !is_spacer(*index, evidence));
    Ok(Findings {
        columns: columns.map(|(index, (name, evidence))| (name.clone(), index, evidence.into())).collect(),
        layout: Some(format::Layout::Csv(Arc::new(layout.with_odd_rows(odd)))),
        rows: body.rows,
        warnings,
    })
}

struct Tally {
    body: Group,
    labelled: Group,
    /// The first and the last row, with their offsets. They are in neither group.
    edges: Vec<(Record<'static>, u64)>,
}

impl Group {
    fn new(layout: &Layout) -> Self {
        Self { rows: 0, columns: vec![Evidence::default(); layout.names.len()] }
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

impl Tally {
    fn new(layout: &Layout) -> Self {
        Self { body: Group::new(layout), labelled: Group::new(layout), edges: Vec::new() }
    }

    fn of(layout: &Layout, chunk: &Chunk, keeps_odd: bool) -> Result<Self, Problem> {
        let (mut tally, mut records) =
            (Self::new(layout), Records::new(chunk.text()?, layout.dialect, chunk.line));
        let edge = |record: &Record<'_>| (record.to_owned(), chunk.offset + record.span.start as u64);
        let (mut record, mut last) = (Record::default(), Record::default());
        while records.read(&mut record)? {
            if record.is_blank()
                || layout.is_ragged(&record)
                || (!keeps_odd && repeats(&record, &layout.header))
            {
                continue;
            }
            if tally.edges.is_empty() {
                tally.edges.push(edge(&record));
                continue;
            }
            std::mem::swap(&mut record, &mut last);
            if !record.fields.is_empty() {
                tally.add(layout, &record);
            }
        }
        tally.edges.extend((!last.fields.is_empty()).then(|| edge(&last)));
        Ok(tally)
    }

    #[inline]
    fn add(&mut self, layout: &Layout, record: &Record<'_>) {
        let group = if label(record).is_some() { &mut self.labelled } else { &mut self.body };
        group.add(layout, record);
    }

    fn merge(&mut self, next: Self, layout: &Layout) {
        self.body.merge(&next.body);
        self.labelled.merge(&next.labelled);
        self.edges.extend(next.edges);
        while self.edges.len() > 2 {
            let (inner, _) = self.edges.remove(1);
            self.add(layout, &inner);
        }
    }

    /// Judges the first row, the last, and those with labels. Gives the rows that count as data.
    fn settle(mut self, layout: &Layout, treatment: options::OddRows) -> (Group, OddRows) {
        let (mut odd, judges) =
            (OddRows { treatment, ..OddRows::default() }, treatment != options::OddRows::Keep);
        let last = self.edges.pop();
        if let Some((first, offset)) = self.edges.pop() {
            let mut below = self.body.clone();
            if let (0, Some((last, _))) = (below.rows, &last) {
                below.add(layout, last);
            }
            let units = Group::of(layout, &first).units_over(&first, &below);
            odd.units =
                units.filter(|_| judges && !layout.header.is_empty()).map(|columns| (offset, columns));
            if odd.units.is_none() {
                self.add(layout, &first);
            }
        }
        let mut labelled_last = None;
        if let Some((last, offset)) = last {
            let group = Group::of(layout, &last);
            let has_figures = group.columns.iter().any(|column| column.typed() > 0);
            match label(&last) {
                Some(true) if judges && has_figures => odd.totals = Some(offset),
                Some(_) => labelled_last = Some((group, offset)),
                None if judges && group.is_footer_of(&self.body) => odd.totals = Some(offset),
                None => self.body.merge(&group),
            }
        }
        odd.labelled = judges && self.labelled.are_totals_of(&self.body);
        if !odd.labelled {
            self.body.merge(&self.labelled);
        }
        match labelled_last {
            Some((group, offset)) if judges && (odd.labelled || group.are_totals_of(&self.body)) => {
                odd.totals = Some(offset)
            }
            Some((group, _)) => self.body.merge(&group),
            None => {}
        }
        (self.body, odd)
    }
}
