//! Under `invalid_files = 'quarantine'`, sets aside the files that lack a key.
//!
//! Something like an error page reads as a CSV with columns of its own. Left among the files, it would fail the
//! statement's planning, and so block all the others.

use datafusion::sql::parser::Statement;
use datafusion_insert_new::Result;
use datafusion_insert_new::extension::Destination;
use datafusion_insert_new::logical::named_columns;
use insert_new_common::names;
use insert_new_delta::metadata::GENERATION_EXPRESSION;

use super::sources::Sources;
use super::typing::{attempts, first_plan, key_origins, unknown_column};
use crate::plan::lacks_key;

pub async fn set_aside_keyless(
    sources: &mut Sources,
    query: &Statement,
    destination: &Destination,
) -> Result<()> {
    let is_generated = |key: &str| {
        let column = destination.columns.iter().find(|column| names::same(column.name(), key));
        column.is_some_and(|column| column.metadata().contains_key(GENERATION_EXPRESSION))
    };
    let is_key = |name: &String| names::position(&destination.keys, name).is_some();
    // If no file has a key, the draft cannot show where it would come from. That is plain only for one source.
    let from_only_source = |key: &String| Some((0, key.to_lowercase())).filter(|_| sources.files.len() == 1);
    let required: Vec<_> = match first_plan(sources, query, &attempts(sources, destination)).await {
        Ok(draft) => {
            let by_name = destination.listed.is_none() && !named_columns(&draft).contains(&false);
            let outputs = || draft.schema().fields().iter().map(|field| field.name());
            let is_missing =
                |key: &&String| by_name && names::position(outputs(), key).is_none() && !is_generated(key);
            key_origins(sources, &draft, destination)
                .into_iter()
                .chain(destination.keys.iter().filter(is_missing).filter_map(from_only_source))
                .collect()
        }
        Err(errors) => errors
            .iter()
            .filter_map(unknown_column)
            .filter(is_key)
            .filter_map(|key| from_only_source(&key))
            .collect(),
    };
    for (source, column) in required {
        let files = &sources.files[source].1.files;
        let is_added = [&files.options.file_column, &files.options.line_column]
            .into_iter()
            .flatten()
            .any(|added| names::same(added, &column));
        for profile in files.profiles.iter().filter(|profile| !is_added && !profile.columns.is_empty()) {
            if names::position(profile.columns.keys(), &column).is_none() {
                files.set_aside(&lacks_key(&profile.input.name, &column));
            }
        }
    }
    sources.leave_out_invalid_files()
}
