//! `SHOW TBLPROPERTIES table [(name)]` and `SHOW CREATE TABLE table`.

use arrow::datatypes::{DataType, Field};
use datafusion_insert_new::Result;
use datafusion_insert_new::extension::{Command, Effect, Statement};
use datafusion_insert_new::policy::PRIMARY_KEY_PROPERTY;
use insert_new_common::{invalid, names};
use insert_new_delta::expression::{quote_name, spell_for_statement, type_name, without_mark};
use insert_new_delta::log::Snapshot;
use insert_new_delta::metadata::properties::PropertyChange;
use insert_new_delta::metadata::{
    CONSTRAINT_PREFIX, CURRENT_DEFAULT, DECLARED_TEXT_TYPE, GENERATION_EXPRESSION, IDENTITY_ALLOWS_EXPLICIT,
    IDENTITY_START, IDENTITY_STEP,
};
use itertools::Itertools;
use sqlparser::tokenizer::Token;

use super::properties;
use crate::grammar::Grammar;
use crate::head::Head;
use crate::output::texts;
use crate::table::TableHandle;

pub fn show_properties(statement: &Statement, head: &Head, table: TableHandle) -> Result<Command> {
    let wanted = statement.parse(head.rest, |parser| {
        let names = if parser.peek_token_ref().token == Token::LParen {
            parser.list(properties::name)?
        } else {
            Vec::new()
        };
        parser.ends().map(|()| names)
    })?;
    Ok(Command::new(Effect::Reads, |_| async move {
        let metadata = &table.snapshot().await?.metadata;
        let protocol = &metadata.protocol;
        // As in Spark, the protocol shows as properties too.
        let versions = [
            ("delta.minReaderVersion", protocol.min_reader_version),
            ("delta.minWriterVersion", protocol.min_writer_version),
        ];
        let versions = versions.map(|(name, version)| [name.to_owned(), version.to_string()]);
        let features = protocol
            .features()
            .unique()
            .map(|feature| [format!("delta.feature.{feature}"), "supported".to_owned()]);
        let stored = metadata.configuration().iter().map(|(name, value)| [name.clone(), value.clone()]);
        let mut rows = stored.chain(versions).chain(features).sorted().collect_vec();
        if let Some(name) = wanted.iter().find(|name| !rows.iter().any(|[key, _]| names::same(key, name))) {
            return Err(invalid!(
                "the table has no property {name}; {}",
                names::choices(name, rows.iter().map(|[key, _]| key))
            ));
        }
        rows.retain(|[key, _]| wanted.is_empty() || names::position(&wanted, key).is_some());
        texts(["key", "value"], &rows)
    }))
}

/// The columns are those that DataFusion gives for any other table.
pub fn show_create(statement: &Statement, head: &Head, table: TableHandle) -> Result<Command> {
    statement.parse(head.rest, |parser| parser.ends())?;
    let defaults = &statement.state.config_options().catalog;
    let name = statement.reference(&head.name)?.resolve(&defaults.default_catalog, &defaults.default_schema);
    let written = head.name.to_string();
    Ok(Command::new(Effect::Reads, |_| async move {
        let definition = definition(&written, &*table.snapshot().await?);
        let row = [name.catalog.to_string(), name.schema.to_string(), name.table.to_string(), definition];
        texts(["table_catalog", "table_schema", "table_name", "definition"], &[row])
    }))
}

/// Statements that make an empty table like this one.
fn definition(name: &str, snapshot: &Snapshot) -> String {
    let metadata = &snapshot.metadata;
    let key = metadata.property(PRIMARY_KEY_PROPERTY).map(|key| {
        format!("PRIMARY KEY ({})", names::split(key).iter().map(|name| identifier(name)).join(", "))
    });
    let columns = metadata.columns.iter().map(|field| column(field)).chain(key).join(",\n  ");
    let mut sql = format!("CREATE TABLE {name} (\n  {columns}\n) USING DELTA");
    let clustering = snapshot
        .clustering()
        .iter()
        .filter_map(|path| Some(metadata.find_physical_path(path)?.1))
        .collect_vec();
    let partitions = metadata.partition_names().into_iter().map(|name| vec![name.clone()]).collect_vec();
    for (clause, columns) in [("PARTITIONED BY", partitions), ("CLUSTER BY", clustering)] {
        if !columns.is_empty() {
            sql += &format!(
                "\n{clause} ({})",
                columns.iter().map(|path| path.iter().map(|name| identifier(name)).join(".")).join(", ")
            );
        }
    }
    // The others are the table's own bookkeeping.
    let is_settable = |(name, value): &(&String, &String)| {
        !name.to_lowercase().starts_with("delta.") || PropertyChange::new(name, Some(value), true).is_ok()
    };
    let stored = metadata.configuration().iter().sorted().collect_vec();
    let properties = stored
        .iter()
        .copied()
        .filter(is_settable)
        .filter(|(name, _)| !names::same(name, PRIMARY_KEY_PROPERTY))
        .map(|(name, value)| format!("{} = {}", text(name), text(value)))
        .join(",\n  ");
    if !properties.is_empty() {
        sql += &format!("\nTBLPROPERTIES (\n  {properties}\n)");
    }
    for (constraint, condition) in
        stored.iter().filter_map(|(name, sql)| Some((name.strip_prefix(CONSTRAINT_PREFIX)?, sql)))
    {
        sql += &format!(
            ";\nALTER TABLE {name} ADD CONSTRAINT {} CHECK ({})",
            identifier(constraint),
            spell_for_statement(without_mark(condition))
        );
    }
    sql
}

fn column(field: &Field) -> String {
    let get = |key: &str| field.metadata().get(key);
    let identity = get(IDENTITY_START).zip(get(IDENTITY_STEP)).map(|(start, step)| {
        let kind = if get(IDENTITY_ALLOWS_EXPLICIT).is_some_and(|allows| allows == "true") {
            "BY DEFAULT"
        } else {
            "ALWAYS"
        };
        format!("GENERATED {kind} AS IDENTITY (START WITH {start} INCREMENT BY {step})")
    });
    let parts = [
        Some(identifier(field.name())),
        Some(
            get(DECLARED_TEXT_TYPE)
                .map_or_else(|| column_type(field.data_type()), |declared| declared.replace(':', ": ")),
        ),
        (!field.is_nullable()).then(|| "NOT NULL".to_owned()),
        get(CURRENT_DEFAULT).map(|sql| format!("DEFAULT {}", spell_for_statement(sql))),
        get(GENERATION_EXPRESSION).map(|sql| format!("GENERATED ALWAYS AS ({})", spell_for_statement(sql))),
        identity,
        get("comment").map(|comment| format!("COMMENT {}", text(comment))),
    ];
    parts.into_iter().flatten().join(" ")
}

/// In `CREATE TABLE`, a plain `TIMESTAMP` has a zone.
fn column_type(data_type: &DataType) -> String {
    match data_type {
        DataType::Timestamp(_, zone) => if zone.is_some() { "TIMESTAMP" } else { "TIMESTAMP_NTZ" }.to_owned(),
        DataType::List(item) => format!("ARRAY<{}>", column_type(item.data_type())),
        DataType::Map(entry, _) if let DataType::Struct(pair) = entry.data_type() => {
            format!("MAP<{}>", pair.iter().map(|field| column_type(field.data_type())).join(", "))
        }
        DataType::Struct(fields) => {
            format!(
                "STRUCT<{}>",
                fields
                    .iter()
                    .map(|it| format!("{} {}", identifier(it.name()), column_type(it.data_type())))
                    .join(", ")
            )
        }
        DataType::Null => "VOID".to_owned(),
        other => type_name(other),
    }
}

/// Backticks mark a name in Spark too.
fn identifier(name: &str) -> String {
    let is_plain = name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let opens_clause =
        names::position(["check", "constraint", "foreign", "primary", "unique"], name).is_some();
    if is_plain && !opens_clause { name.to_owned() } else { quote_name(name) }
}

fn text(value: &str) -> String {
    format!("'{}'", value.replace('\'', "''"))
}
