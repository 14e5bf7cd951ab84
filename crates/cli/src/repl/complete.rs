//! The candidates for Tab.

use std::time::Duration;

use clap::ValueEnum;
use datafusion::prelude::SessionContext;
use datafusion_file_readers::option_names;
use datafusion_insert_new::policy::option_values;
use rustyline::completion::Pair;
use tokio::runtime::Handle;

use super::site::{READERS, Site, Wanted};
use crate::catalog::{self, identifier, local_path};
use crate::commands::help;
use crate::keywords;
use crate::output::Format;
use crate::script::lexer::quoted;
use crate::terminal::printable;
use crate::tty::is_key_waiting;

pub struct Names {
    pub context: SessionContext,
    pub runtime: Handle,
}

impl Names {
    pub fn candidates(&self, site: &Site) -> Vec<Pair> {
        let mut found = self.at(site);
        let is_harmless = |text: &str| printable(text) == text && !text.contains(['\n', '\t']);
        found.retain(|pair| is_harmless(&pair.replacement));
        found.sort_by(|a, b| a.display.cmp(&b.display));
        found.dedup_by(|a, b| a.replacement == b.replacement);
        found
    }

    fn at(&self, site: &Site) -> Vec<Pair> {
        let prefix = site.prefix.as_str();
        match &site.wanted {
            Wanted::Nothing => Vec::new(),
            Wanted::Command => matching(prefix, help::names(), " "),
            Wanted::Argument(command) => self.arguments(command, site),
            Wanted::Opening => in_typed_case(prefix, keywords::opening()),
            Wanted::Table => {
                let functions = self.context.state().table_functions().keys().cloned().collect::<Vec<_>>();
                let functions = matching(prefix, functions.iter().map(String::as_str).chain(READERS), "(");
                [self.tables(prefix), functions, paths(prefix, true)].concat()
            }
            Wanted::Path => paths(prefix, true),
            Wanted::Column => self.columns(site),
            Wanted::Expression if prefix.is_empty() => self.columns(site),
            Wanted::Expression => {
                let likely = [self.columns(site), in_typed_case(prefix, keywords::all())].concat();
                // Hundreds of functions would bury the few columns and keywords.
                if likely.is_empty() { self.functions(prefix) } else { likely }
            }
            Wanted::Option => matching(prefix, option_values().map(|(name, _)| name), " = "),
            Wanted::ReaderOption(reader) => matching(prefix, option_names(reader), " => "),
            Wanted::Setting => {
                let settings = self.context.copied_config().options().entries();
                matching(prefix, settings.iter().map(|setting| &setting.key), " ")
            }
            Wanted::Value(option) if ["quarantine_table", "warehouse"].contains(&option.as_str()) => {
                paths(prefix, true)
            }
            Wanted::Value(option) => {
                let values =
                    option_values().filter(|(name, _)| name == option).flat_map(|(_, values)| values);
                let in_quotes = |pair: Pair| Pair { replacement: quoted(&pair.display, '\''), ..pair };
                matching(prefix, values, "").into_iter().map(in_quotes).collect()
            }
        }
    }

    fn arguments(&self, command: &str, site: &Site) -> Vec<Pair> {
        let prefix = site.prefix.as_str();
        match command {
            "\\d" if !site.is_in_text => [self.tables(prefix), paths(prefix, false)].concat(),
            "\\d" | "\\i" => paths(prefix, site.is_in_text),
            "\\h" => matching(prefix, help::topics(), ""),
            "\\timing" => matching(prefix, ["on", "off"], ""),
            "\\format" => {
                let formats = Format::value_variants().iter().filter_map(Format::to_possible_value);
                matching(prefix, formats.map(|format| format.get_name().to_owned()), "")
            }
            _ => Vec::new(),
        }
    }

    fn tables(&self, prefix: &str) -> Vec<Pair> {
        let context = self.context.clone();
        matching(prefix, self.look_up(async move { catalog::table_names(&context).await }), " ")
    }

    fn columns(&self, site: &Site) -> Vec<Pair> {
        let context = self.context.clone();
        let tables = site.tables.clone();
        let names = self.look_up(async move {
            let mut names = Vec::new();
            for table in tables {
                let columns = catalog::columns(&context, &table).await.unwrap_or_default();
                names.extend(columns.iter().map(|column| identifier(column.name())));
            }
            names
        });
        matching(&site.prefix, names, "")
    }

    fn functions(&self, prefix: &str) -> Vec<Pair> {
        let state = self.context.state();
        let names = state.scalar_functions().keys().chain(state.aggregate_functions().keys());
        matching(prefix, names.chain(state.window_functions().keys()), "(")
    }

    /// A large file or a distant store can take long, so the next key gives up the wait.
    fn look_up(&self, names: impl Future<Output = Vec<String>> + Send + 'static) -> Vec<String> {
        let mut task = self.runtime.spawn(names);
        self.runtime.block_on(async {
            loop {
                match tokio::time::timeout(Duration::from_millis(300), &mut task).await {
                    Ok(names) => return names.unwrap_or_default(),
                    Err(_) if is_key_waiting() => {
                        task.abort();
                        return Vec::new();
                    }
                    Err(_) => {}
                }
            }
        })
    }
}

/// Those of `names` that start with `prefix`, whatever their case or quotes, each followed by `ending`.
fn matching(prefix: &str, names: impl IntoIterator<Item = impl AsRef<str>>, ending: &str) -> Vec<Pair> {
    let prefix = prefix.to_lowercase();
    let candidate = |name: &str| {
        let is_match = name.trim_start_matches('"').to_lowercase().starts_with(&prefix);
        is_match.then(|| Pair { display: name.to_owned(), replacement: format!("{name}{ending}") })
    };
    names.into_iter().filter_map(|name| candidate(name.as_ref())).collect()
}

fn in_typed_case(prefix: &str, keywords: impl Iterator<Item = &'static str>) -> Vec<Pair> {
    let is_lower = prefix.starts_with(char::is_lowercase);
    matching(prefix, keywords.map(|word| if is_lower { word.to_lowercase() } else { word.to_owned() }), " ")
}

/// A file or a Delta table ends the path. Any other folder leaves it open.
fn paths(prefix: &str, in_quotes: bool) -> Vec<Pair> {
    let folder = prefix.rfind('/').map_or(0, |slash| slash + 1);
    let candidate = |path: String| {
        let is_table = local_path(&path).join("_delta_log").is_dir();
        let path = if is_table { path.trim_end_matches('/') } else { &path };
        let mut replacement = if in_quotes { quoted(path, '\'') } else { path.to_owned() };
        if in_quotes && path.ends_with('/') {
            replacement.pop();
        }
        Pair { display: path[folder..].to_owned(), replacement }
    };
    catalog::paths(prefix).into_iter().map(candidate).collect()
}
