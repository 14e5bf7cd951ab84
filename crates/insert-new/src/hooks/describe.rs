//! What a shell tells people about a table and about the options.

use arrow::datatypes::{DataType, Fields};
use datafusion::common::human_readable_size;
use itertools::Itertools;

use super::TableHandle;
use crate::policy::{KEYS_PROPERTY, OPTIONS, PROPERTY_PREFIX, values_of};
use crate::settings::Settings;
use crate::{IndexStatus, Result, exec, names};

/// A table's latest version.
#[derive(Debug)]
#[non_exhaustive]
pub struct Description {
    /// The columns as declared.
    pub columns: Fields,
    /// One line each: a label, and what there is to say.
    pub facts: Vec<(&'static str, String)>,
}

/// Each option of `INSERT NEW` with its values, the default first. One that takes any text has none.
pub fn options() -> impl Iterator<Item = (&'static str, Vec<String>)> {
    OPTIONS.into_iter().map(|option| (option, values_of(option)))
}

/// A type as SQL spells it.
pub fn type_name(data_type: &DataType) -> String {
    crate::exec::type_name(data_type)
}

impl TableHandle {
    /// Refuses a table with a feature that we cannot honour.
    pub async fn describe(&self) -> Result<Description> {
        let snapshot = self.latest().await?.snapshot;
        let (definition, session) = (&snapshot.definition, Settings::of(self.state.config_options()).policy);
        let property = |wanted: &str| {
            let mut properties = definition.configuration().iter();
            properties.find(|(name, _)| names::same(name, wanted)).map(|(_, value)| value)
        };
        let partitions =
            definition.partition_columns.iter().map(|&at| definition.columns[at].name()).join(", ");
        let generated = (0..definition.columns.len()).filter_map(|column| definition.generation(column));
        let constraints = definition.checks().into_iter().chain(generated);
        let policy = OPTIONS
            .into_iter()
            .filter_map(|option| {
                let rule =
                    property(&format!("{PROPERTY_PREFIX}{option}")).map(|value| (value, "the table's rule"));
                let (value, source) =
                    rule.or(session.get(option).map(|value| (value, "set in this session")))?;
                Some(format!("{option} = '{value}' ({source})"))
            })
            .collect_vec();

        let indexes = exec::indexes(&self.table, &snapshot, &self.state.task_ctx()).await?;
        let sections = [
            ("Location", vec![self.to_string()], None),
            ("Version", vec![snapshot.version.to_string()], None),
            ("Partitions", Vec::from_iter((!partitions.is_empty()).then_some(partitions)), Some("none")),
            (
                "Constraint",
                constraints.map(|rule| format!("{}: {}", rule.name, rule.sql)).collect(),
                Some("none"),
            ),
            ("Keys", Vec::from_iter(property(KEYS_PROPERTY).cloned()), None),
            ("Index", indexes.into_iter().flat_map(index_facts).collect(), None),
            ("Policy", policy, Some("the defaults")),
        ];
        let facts = sections.into_iter().flat_map(|(label, lines, if_empty)| {
            let if_empty = if_empty.filter(|_| lines.is_empty()).map(str::to_owned);
            lines.into_iter().chain(if_empty).map(move |line| (label, line))
        });
        Ok(Description { columns: definition.columns.clone(), facts: facts.collect() })
    }
}

fn index_facts(index: IndexStatus) -> impl Iterator<Item = String> {
    let IndexStatus { keys, files, files_covered, rows_covered, pieces, bytes, warnings } = index;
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
