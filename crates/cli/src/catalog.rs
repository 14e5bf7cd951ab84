//! The names that a session knows: tables, their columns, and local paths.

use std::path::PathBuf;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::Fields;
use datafusion::prelude::SessionContext;
use datafusion_insert_new::Result;
use datafusion_insert_new::prelude::*;

use crate::script::lexer::quoted;

pub struct TableEntry {
    /// As SQL spells it.
    pub name: String,
    pub is_view: bool,
}

/// The registered tables and those of the warehouse, by name.
pub async fn tables(context: &SessionContext) -> Result<Vec<TableEntry>> {
    let defaults = context.copied_config().options().catalog.clone();
    let mut tables = Vec::new();
    for batch in context.run_sql("SHOW TABLES").execute().await?.into_batches().await? {
        for row in 0..batch.num_rows() {
            let [catalog, schema, name, kind] =
                [0, 1, 2, 3].map(|column| batch.column(column).as_string::<i32>().value(row));
            let parts = match (catalog == defaults.default_catalog, schema == defaults.default_schema) {
                _ if schema == "information_schema" => continue,
                (true, true) => vec![name],
                (true, false) => vec![schema, name],
                (false, _) => vec![catalog, schema, name],
            };
            let name = Vec::from_iter(parts.into_iter().map(identifier)).join(".");
            tables.push(TableEntry { name, is_view: kind == "VIEW" });
        }
    }
    tables.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(tables)
}

pub async fn table_names(context: &SessionContext) -> Vec<String> {
    tables(context).await.into_iter().flatten().map(|table| table.name).collect()
}

/// `table` is a name or a quoted path, as SQL spells it.
pub async fn columns(context: &SessionContext, table: &str) -> Result<Fields> {
    Ok(context.run_sql(select_all(table)).await?.schema().fields().clone())
}

pub fn select_all(table: &str) -> String {
    format!("SELECT * FROM {table}")
}

/// `name`, in quotes if SQL would otherwise read it as something else.
pub fn identifier(name: &str) -> String {
    const RESERVED: &str = "all and as case cast distinct else end false from group in is join limit not null on \
        or order select table then true union values when where with";
    let is_plain = name.starts_with(|c: char| c.is_lowercase() || c == '_')
        && name.chars().all(|c| c.is_lowercase() || c.is_ascii_digit() || c == '_')
        && !RESERVED.split(' ').any(|word| word == name);
    if is_plain { name.to_owned() } else { quoted(name, '"') }
}

/// The local paths that begin with `start`, with the folder spelt as it is there. A folder ends in `/`.
pub fn paths(start: &str) -> Vec<String> {
    const MAX_PATHS: usize = 10_000;
    let (folder, name) = start.split_at(start.rfind('/').map_or(0, |slash| slash + 1));
    let entries = std::fs::read_dir(local_path(folder).join(".")).into_iter().flatten().flatten();
    let path = |entry: std::fs::DirEntry| {
        let found = entry.file_name().into_string().ok()?;
        let is_wanted = found.starts_with(name) && (name.starts_with('.') || !found.starts_with('.'));
        is_wanted.then(|| format!("{folder}{found}{}", if entry.path().is_dir() { "/" } else { "" }))
    };
    entries.filter_map(path).take(MAX_PATHS).collect()
}

pub fn local_path(text: &str) -> PathBuf {
    match (text.strip_prefix("~/"), std::env::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest),
        _ => PathBuf::from(text),
    }
}
