//! Commits the table definitions that only other engines' SQL can make. See sql-tests/README.md.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::Outcome;

/// `command` is `<kind> <table> <arguments>`.
pub fn apply(command: &str) -> Outcome<()> {
    if crate::disk::apply(command)? {
        return Ok(());
    }
    let words: Vec<_> = command.splitn(4, ' ').collect();
    let log = Path::new(words.get(1).ok_or("a fixture needs a table")?).join("_delta_log");
    let entry = |version: u64| log.join(format!("{version:020}.json"));
    let next = (0..).find(|&version| !entry(version).exists()).unwrap_or_default();
    let (mut protocol, mut metadata) = (Value::Null, Value::Null);
    for version in 0..next {
        for line in fs::read_to_string(entry(version))?.lines() {
            let action: Value = serde_json::from_str(line)?;
            protocol = action.get("protocol").cloned().unwrap_or(protocol);
            metadata = action.get("metaData").cloned().unwrap_or(metadata);
        }
    }
    let mut schema: Value =
        serde_json::from_str(metadata["schemaString"].as_str().ok_or("there is no such table")?)?;
    match words[..] {
        ["property", _, name, value] => metadata["configuration"][name] = value.into(),
        ["not_null", _, path] => column(&mut schema, path)?["nullable"] = false.into(),
        ["column_metadata", _, path, entries] => {
            column(&mut schema, path)?["metadata"] = serde_json::from_str(entries)?
        }
        ["widen", _, path, to] => {
            let field = column(&mut schema, path)?;
            field["metadata"]["delta.typeChanges"] = json!([{ "fromType": field["type"], "toType": to }]);
            field["type"] = to.into();
        }
        ["rename", _, path, to] => column(&mut schema, path)?["name"] = to.into(),
        ["drop_column", _, name] => {
            schema["fields"].as_array_mut().into_iter().for_each(|all| all.retain(|f| f["name"] != name))
        }
        ["protocol", _, ..] => protocol = serde_json::from_str(&words[2..].join(" "))?,
        _ => return Err(format!("unknown fixture: {command}").into()),
    }
    metadata["schemaString"] = schema.to_string().into();
    Ok(fs::write(
        entry(next),
        format!("{}\n{}\n", json!({ "protocol": protocol }), json!({ "metaData": metadata })),
    )?)
}

/// The field at a dotted path.
fn column<'a>(schema: &'a mut Value, path: &str) -> Outcome<&'a mut Value> {
    let (name, rest) = path.split_once('.').unwrap_or((path, ""));
    let mut fields = schema["fields"].as_array_mut().into_iter().flatten();
    let field =
        fields.find(|field| field["name"] == name).ok_or_else(|| format!("there is no column {name}"))?;
    if rest.is_empty() { Ok(field) } else { column(&mut field["type"], rest) }
}
