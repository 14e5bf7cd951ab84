//! The readers of CSV and JSON.

use std::sync::LazyLock;

use datafusion::execution::SessionState;
use datafusion::prelude::SessionContext;
use datafusion_file_readers::fuzz::{cut_csv, read, split_csv};
use datafusion_insert_new::Error;

use crate::RUNTIME;

static STATE: LazyLock<SessionState> = LazyLock::new(|| SessionContext::new().state());

/// Well-formed text splits as the `csv` crate splits it, and the same wherever a chunk ends.
pub fn records(input: &[u8]) {
    let Ok(text) = str::from_utf8(input) else { return };
    let Some(ours) = split_csv(text) else { return };
    for length in [text.len() / 3, text.len() / 2, text.len()] {
        let (head, tail) = text.split_at(cut_csv(&input[..length]));
        assert_eq!([split_csv(head).unwrap(), split_csv(tail).unwrap()].concat(), ours);
    }
    // That crate sees no quote beside a space, and drops a byte order mark.
    if !text.contains(" \"") && !text.contains("\" ") && !text.starts_with('\u{feff}') {
        let theirs =
            csv::ReaderBuilder::new().has_headers(false).flexible(true).from_reader(input).into_records();
        let theirs: Vec<Vec<String>> =
            theirs.map(|record| record.unwrap().iter().map(Into::into).collect()).collect();
        assert_eq!(ours, theirs);
    }
}

/// The first byte picks options.
pub fn csv(input: &[u8]) {
    const OPTIONS: [&[(&str, &str)]; 8] = [
        &[],
        &[("header", "false"), ("pad_rows", "true")],
        &[("odd_rows", "skip"), ("line_column", "_line")],
        &[("escape", "\\"), ("date_order", "mdy")],
        &[("skip", "1"), ("decimal", ","), ("null", "-")],
        &[("delimiter", " "), ("quote", "'"), ("date_order", "ymd")],
        &[("names", "a, b, c"), ("types", "a DECIMAL(9, 2), b TIMESTAMPTZ, c INT[]")],
        &[("names", "a, b, c"), ("types", "a FLOAT, b DATE, c BOOLEAN"), ("trim", "true")],
    ];
    if let Some((choice, file)) = input.split_first() {
        rows("read_csv", OPTIONS[usize::from(*choice) % OPTIONS.len()], file);
    }
}

/// An array that is read is one that `serde_json` reads, with as many items.
pub fn json(input: &[u8]) {
    rows("read_json", &[("types", "a STRUCT<b INT[]>, b DECIMAL(9, 2), c DATE")], input);
    if let (Some(rows), Ok(items)) =
        (rows("read_json", &[], input), serde_json::from_slice::<Vec<serde_json::Value>>(input))
    {
        assert_eq!(rows, items.len());
    }
}

/// `None` if the file is refused, which must be for a fault of its own.
fn rows(function: &str, options: &[(&str, &str)], file: &[u8]) -> Option<usize> {
    let options: Vec<_> = options.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
    match RUNTIME.block_on(read(&STATE, function, &options, file)) {
        Ok(batches) => Some(batches.iter().map(|batch| batch.num_rows()).sum()),
        Err(Error::InvalidFile { problem, .. }) if !problem.contains("changed while") => None,
        Err(Error::InvalidStatement { message: problem, .. }) if problem.contains("two columns") => None,
        Err(other) => panic!("{other}"),
    }
}
