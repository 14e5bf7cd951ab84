//! `VACUUM table [RETAIN n HOURS] [DRY RUN]`
//!
//! Loading the table for writing is the check that `vacuumProtocolCheck` asks for.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use chrono::TimeDelta;
use datafusion::error::DataFusionError;
use datafusion_insert_new::Result;
use datafusion_insert_new::extension::{Command, CommandOutput, Effect, Statement};
use futures::{StreamExt, TryStreamExt, stream};
use insert_new_common::cancellation::Cancellation;
use insert_new_common::invalid;
use insert_new_delta::metadata::properties::FILE_RETENTION;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use super::unused::{Unused, live_paths, unused_files};
use crate::Destructive;
use crate::approval::Approval;
use crate::grammar::{Grammar, Parsed};
use crate::head::Head;
use crate::output::counts;
use crate::table::{TableHandle, Version};
use crate::write::PlainOperation;

const CONCURRENT_REQUESTS: usize = 16;
/// Longer than any table has lived, and short enough to subtract from today.
const MAX_HOURS: f64 = 1e7;

fn parse(parser: &mut Parser<'_>) -> Parsed<(Option<TimeDelta>, bool)> {
    parser.refuses(&["LITE", "USING INVENTORY"], "VACUUM always lists the table's folder")?;
    parser.takes("FULL");
    let mut retain = None;
    if parser.takes("RETAIN") {
        let token = parser.next_token();
        let hours = match &token.token {
            Token::Number(text, _) | Token::SingleQuotedString(text) => text.parse::<f64>().ok(),
            _ => None,
        };
        let Some(hours) = hours.filter(|hours| *hours >= 0.0) else {
            return parser.expected("a number of hours", token);
        };
        retain = Some(TimeDelta::milliseconds((hours.min(MAX_HOURS) * 3_600_000.0) as i64));
        parser.needs("HOURS")?;
    }
    let is_dry_run = parser.takes("DRY RUN");
    parser.ends().map(|()| (retain, is_dry_run))
}

pub fn vacuum(
    statement: &Statement,
    head: &Head,
    table: TableHandle,
    approval: &Approval,
) -> Result<Command> {
    let (retain, is_dry_run) = statement.parse(head.rest, parse)?;
    if !is_dry_run {
        approval.require(Destructive::Vacuum, "VACUUM")?;
    }
    Ok(Command::new(if is_dry_run { Effect::Reads } else { Effect::Modifies }, move |_| async move {
        let version = table.latest().await?;
        let retention = retention(&version, retain)?;
        let files = unused_files(&version, retention).await?;
        if !is_dry_run {
            return remove(&version, retention, files).await;
        }
        let paths = StringArray::from_iter_values(files.iter().map(|file| &file.path));
        let sizes = Int64Array::from_iter_values(files.iter().map(|file| file.bytes.cast_signed()));
        Ok(RecordBatch::try_from_iter([("path", Arc::new(paths) as ArrayRef), ("bytes", Arc::new(sizes))])?
            .into())
    }))
}

fn retention(version: &Version, retain: Option<TimeDelta>) -> Result<TimeDelta> {
    let least =
        version.snapshot.metadata.properties.file_retention.and_then(|least| TimeDelta::from_std(least).ok());
    let least = least.ok_or_else(|| {
        invalid!("the table's {FILE_RETENTION} cannot be read; set it to one such as 'interval 7 days'")
    })?;
    match retain {
        Some(retain) if retain < least => Err(invalid!(
            "the table's retention is {} hours, and readers may still need younger files; retain at least that, \
             or lower the table property {FILE_RETENTION}",
            least.as_seconds_f64() / 3600.0
        )),
        retain => Ok(retain.unwrap_or(least)),
    }
}

/// The latest version, and not the one that this statement first saw.
async fn reopen(table: &TableHandle) -> Result<Version> {
    let snapshot = table.open().await?.ok_or_else(|| table.dropped())?;
    snapshot.metadata.require_writable(table)?;
    Ok(Version { handle: table.clone(), snapshot })
}

async fn remove(version: &Version, retention: TimeDelta, mut files: Vec<Unused>) -> Result<CommandOutput> {
    let table = version.table();
    let mut outcome = version.outcome(None);
    let bytes = |files: &[Unused]| files.iter().map(|file| file.bytes).sum::<u64>();
    if !files.is_empty() {
        // A running INSERT NEW that sees this commit checks that its staged files still exist.
        let parameters = [("specifiedRetentionMillis", retention.num_milliseconds().to_string())];
        let mut start = PlainOperation::on(version, "VACUUM START", parameters.into());
        start.info.metrics =
            [("numFilesToDelete", files.len() as u64), ("sizeOfDataToDelete", bytes(&files))].into();
        let _ = start.commit().await?;

        // A RESTORE may have brought files back since they were chosen.
        let latest = reopen(table).await?;
        let live = live_paths(&latest);
        files.retain(|file| !live.contains(&file.path));

        let removals: Vec<_> = files.iter().map(|file| file.remove(table)).collect();
        // A cancelled VACUUM starts no more deletions, and reports those that it made.
        let cancellation = table.cancellation();
        let started = stream::iter(removals).take_until(cancellation.cancelled());
        let removed = started.buffer_unordered(CONCURRENT_REQUESTS).try_collect::<Vec<()>>();
        let removed = removed.await.map_err(DataFusionError::from)?.len();
        let status = if removed == files.len() { "COMPLETED" } else { "FAILED" };
        files.truncate(removed);

        let latest = reopen(table).await?;
        let mut end = PlainOperation::on(&latest, "VACUUM END", [("status", status.to_owned())].into());
        end.info.metrics = [("numDeletedFiles", files.len() as u64)].into();
        // The files are gone, so it is too late to cancel.
        (_, outcome) = end.commit_under(Cancellation::default()).await?;
    }
    counts(&[("files_removed", files.len() as u64), ("bytes_removed", bytes(&files))], outcome)
}
