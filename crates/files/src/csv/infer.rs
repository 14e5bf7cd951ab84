//! The first pass over a CSV file: detects the layout and collects statistics on the data rows.

use std::sync::Arc;

use futures::TryStreamExt;

use super::layout::Layout;
use super::stats::{ClassifiedRows, RowStats};
use crate::error::FileError;
use crate::inferred::Inferred;
use crate::input::{CHUNK_BYTES, Chunk, MAX_SAMPLE_BYTES, Sample, Text};
use crate::options::Options;
use crate::values::ValueStats;

pub async fn infer(text: Text, options: &Arc<Options>) -> Result<Inferred<Layout>, FileError> {
    let given = Arc::clone(options);
    let detect = move |text: &mut Text| {
        let Sample { text, is_whole } = text.sample(given.skip.unwrap_or(0))?;
        let layout = Layout::detect(text, &given)?;
        if !is_whole
            && layout
                .as_ref()
                .is_none_or(|layout| layout.start == text.len() && !text.ends_with(['\n', '\r']))
        {
            let limit = MAX_SAMPLE_BYTES >> 20;
            let message = format!(
                "no header ends within the limit of {limit} MiB; check that the file is delimited text"
            );
            return Err(FileError::new(message));
        }
        Ok(layout)
    };
    let (text, Some(layout)) = text.run_blocking(detect).await? else {
        return Ok(Inferred { layout: None, columns: Vec::new(), rows: 0, warnings: Vec::new() });
    };
    let layout = Arc::new(layout);

    let effort = text.effort;
    let collect_stats = |chunk: Chunk| {
        let layout = Arc::clone(&layout);
        let options = Arc::clone(options);
        effort.run(move || RowStats::of(&layout, &chunk, &options))
    };
    let chunks = layout.chunks(text, CHUNK_BYTES);
    let mut chunk_stats = chunks.map_ok(collect_stats).try_buffered(options.concurrency);
    let mut all = RowStats::new(&layout);
    while let Some(stats) = chunk_stats.try_next().await? {
        all.merge(stats, &layout, options);
    }
    let ClassifiedRows { data: body, non_data, mut warnings } = all.classify(&layout, options);
    warnings.extend(layout.below_title.map(|line| {
        format!("the header is on line {line}, and what stands above it was passed over; skip => {} confirms that", line - 1)
    }));
    // Drop columns with no name and no values: spreadsheets use them as spacers.
    let is_spacer = |index: usize, stats: &ValueStats| {
        options.names.is_none()
            && stats.non_empty == 0
            && layout.header.get(index).is_some_and(String::is_empty)
    };
    let columns = layout.names.iter().zip(body.columns).enumerate();
    let columns = columns.filter(|(index, (_, stats))| !is_spacer(*index, stats));
    Ok(Inferred {
        columns: columns.map(|(index, (name, stats))| (name.clone(), index, stats.into())).collect(),
        layout: Some(layout.with_non_data(non_data)),
        rows: body.rows,
        warnings,
    })
}
