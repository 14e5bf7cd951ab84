//! What `\d table` says of a Delta table, besides its columns.

use std::sync::Arc;

use datafusion::common::human_readable_size;
use datafusion::execution::SessionState;
use datafusion_insert_new::index::indexes;
use datafusion_insert_new::policy::{KEYS_PROPERTY, OPTIONS, PRIMARY_KEY_PROPERTY, PROPERTY_PREFIX};
use datafusion_insert_new::settings::Settings;
use datafusion_insert_new::{IndexStatus, Result};
use insert_new_common::names;
use insert_new_delta::log::{Snapshot, Table};
use insert_new_delta::metadata::Expression;
use itertools::Itertools;

/// One line each: a label, and what there is to say.
pub async fn table_facts(
    state: &SessionState,
    table: &Arc<Table>,
    snapshot: &Arc<Snapshot>,
) -> Result<Vec<(&'static str, String)>> {
    let metadata = &snapshot.metadata;
    let session = Settings::of(state.config_options()).policy;
    let property = |name: &str| metadata.property(name);
    let partitions = metadata.partition_names().iter().join(", ");
    let generated = (0..metadata.columns.len()).filter_map(|column| metadata.generation(column));
    let defaults = metadata.columns.iter().filter_map(|column| Expression::default_of(column));
    let constraints = metadata.checks().into_iter().chain(generated).chain(defaults);
    let policy = OPTIONS
        .into_iter()
        .filter_map(|option| {
            let rule =
                property(&format!("{PROPERTY_PREFIX}{option}")).map(|value| (value, "the table's rule"));
            let (value, source) = rule.or(session.get(option).map(|value| (value, "set in this session")))?;
            Some(format!("{option} = '{value}' ({source})"))
        })
        .collect_vec();

    let statuses = indexes(table, snapshot, &state.task_ctx()).await?;
    let sections = [
        ("Location", vec![table.to_string()], None),
        ("Version", vec![snapshot.version.to_string()], None),
        ("Partitions", Vec::from_iter((!partitions.is_empty()).then_some(partitions)), Some("none")),
        (
            "Constraint",
            constraints.map(|rule| format!("{}: {}", rule.name, rule.sql)).collect(),
            Some("none"),
        ),
        (
            "Primary key",
            Vec::from_iter(property(PRIMARY_KEY_PROPERTY).map(|key| names::split(key).join(", "))),
            None,
        ),
        ("Keys", Vec::from_iter(property(KEYS_PROPERTY).cloned()), None),
        ("Index", statuses.into_iter().flat_map(index_facts).collect(), None),
        ("Policy", policy, Some("the defaults")),
    ];
    let facts = sections.into_iter().flat_map(|(label, lines, if_empty)| {
        let if_empty = if_empty.filter(|_| lines.is_empty()).map(str::to_owned);
        lines.into_iter().chain(if_empty).map(move |line| (label, line))
    });
    Ok(facts.collect())
}

fn index_facts(index: IndexStatus) -> impl Iterator<Item = String> {
    let IndexStatus { keys, files, files_covered, rows_covered, pieces, bytes, warnings, .. } = index;
    let counted = |count, noun| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });

    let summary = format!(
        "KEYS ({}) covers {files_covered} of {}, with {} in {} of {}",
        keys.join(", "),
        counted(files, "file"),
        counted(rows_covered, "row"),
        counted(pieces, "piece"),
        human_readable_size(bytes as usize)
    );
    std::iter::once(summary).chain(warnings)
}
