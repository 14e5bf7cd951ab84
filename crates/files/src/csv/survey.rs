//! The first pass over a file: evidence on each column, kept apart from that of odd rows.

use std::sync::Arc;

use futures::TryStreamExt;

use super::layout::Layout;
use super::tally::{Settled, Tally};
use crate::infer::Findings;
use crate::input::{CHUNK_BYTES, Chunk, LONGEST_SAMPLE, Sample, Text, blocking};
use crate::options::Options;
use crate::problem::Problem;
use crate::values::Evidence;

pub async fn survey(text: Text, options: &Arc<Options>) -> Result<Findings<Layout>, Problem> {
    let given = Arc::clone(options);
    let detect = move |text: &mut Text| {
        let Sample { text, is_whole } = text.sample(given.skip.unwrap_or(0))?;
        let layout = Layout::detect(text, &given)?;
        if !is_whole
            && layout
                .as_ref()
                .is_none_or(|layout| layout.start == text.len() && !text.ends_with(['\n', '\r']))
        {
            let limit = LONGEST_SAMPLE >> 20;
            let problem = format!(
                "no header ends within the limit of {limit} MiB; check that the file is delimited text"
            );
            return Err(Problem::whole(problem));
        }
        Ok(layout)
    };
    let (text, Some(layout)) = text.with(detect).await? else {
        return Ok(Findings { layout: None, columns: Vec::new(), rows: 0, warnings: Vec::new() });
    };
    let layout = Arc::new(layout);

    let tally = |chunk: Chunk| {
        let layout = Arc::clone(&layout);
        let options = Arc::clone(options);
        blocking(move || Tally::of(&layout, &chunk, &options))
    };
    let chunks = layout.chunks(text, CHUNK_BYTES);
    let (mut tallies, mut all) = (chunks.map_ok(tally).try_buffered(options.workers), Tally::new(&layout));
    while let Some(tally) = tallies.try_next().await? {
        all.merge(tally, &layout, options);
    }
    let Settled { data: body, odd, mut warnings } = all.settle(&layout, options);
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
        layout: Some(layout.with_odd_rows(odd)),
        rows: body.rows,
        warnings,
    })
}
