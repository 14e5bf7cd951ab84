//! The texts of `\?` and `\h`.

use datafusion_insert_new::policy::option_values;
use insert_new_common::names;

/// Each command's name, its argument, and what it does.
const COMMANDS: [(&str, &str, &str); 9] = [
    ("\\?", "", "show this list"),
    ("\\h", "[STATEMENT]", "explain INSERT NEW, or another statement"),
    ("\\d", "", "list the tables"),
    ("\\d", "TABLE", "describe a table or a file, by name or path"),
    ("\\format", "[table|csv|spreadsheet|json|ndjson]", "show or set how results are printed"),
    ("\\rows", "COUNT", "set how many rows a table shows on a terminal"),
    ("\\timing", "[on|off]", "report how long each statement takes"),
    ("\\i", "FILE", "run the statements in a file"),
    ("\\q", "", "leave"),
];

const KEYS: &str = "
Tab completes. Up recalls, and Ctrl-R searches, earlier statements.
Ctrl-C drops what is typed, or cancels what runs. Ctrl-D leaves.
";

const INSERT_NEW: &str = "\
INSERT NEW [WITH SCHEMA EVOLUTION] INTO target [(column, ...)]
    [KEYS (column, ...)]
    [PARTITIONED BY (column, ...)]
    [SEQUENCE BY expression, ...]
    [OPTIONS (name = value, ...)]
    query
    [RETURNING expression, ...]

Adds the query's rows whose key the target lacks, in one commit. A rerun adds
nothing. The target is a Delta table's name or quoted path, and is created if
it is missing. KEYS may be left out if the table has a primary key.

  INSERT NEW INTO './trips' KEYS (id) SELECT * FROM 'today.csv';

Postgres's INSERT INTO ... ON CONFLICT [(column, ...)] DO NOTHING does the same.

Options, with the default first:
";

const OTHERS: [(&str, &str); 17] = [
    ("SELECT", "SELECT ... FROM table | 'path' [VERSION AS OF n | TIMESTAMP AS OF 'time']"),
    (
        "CREATE",
        "CREATE TABLE table (column type [DEFAULT value | GENERATED ALWAYS AS (value) | GENERATED ALWAYS AS IDENTITY], ...\n    \
                [, PRIMARY KEY (column, ...)])\n    \
                USING DELTA [PARTITIONED BY (column, ...) | CLUSTER BY (column, ...)]\n\
                CREATE EXTERNAL TABLE name STORED AS DELTA LOCATION 'path'\n\
                CREATE INDEX ON table (key, ...)",
    ),
    (
        "ALTER",
        "ALTER TABLE table ADD COLUMN column type\n\
               ALTER TABLE table RENAME COLUMN column TO name\n\
               ALTER TABLE table DROP COLUMN column\n\
               ALTER TABLE table ADD PRIMARY KEY (column, ...) | DROP PRIMARY KEY\n\
               ALTER TABLE table ADD CONSTRAINT name CHECK (condition)\n\
               ALTER TABLE table CLUSTER BY (column, ...)\n\
               ALTER TABLE table SET TBLPROPERTIES ('name' = 'value', ...)",
    ),
    (
        "INDEX",
        "CREATE INDEX [IF NOT EXISTS] ON table (key, ...)\n\
         DROP INDEX [IF EXISTS] ON table (key, ...)\n\n\
         With an index, INSERT NEW on these keys reads only the rows that could match,\n\
         even if the keys are random. Loads keep it up to date, and \\d shows its coverage.",
    ),
    ("DESCRIBE", "DESCRIBE [HISTORY | DETAIL] table"),
    (
        "SHOW",
        "SHOW TABLES\nSHOW TBLPROPERTIES table [('name')]\nSHOW CREATE TABLE table\nSHOW DUPLICATES IN table [KEYS (column, ...)]",
    ),
    ("EXPLAIN", "EXPLAIN [ANALYZE] statement"),
    ("SET", "SET insert_new.option = 'value'"),
    ("DELETE", "DELETE FROM table [WHERE condition]"),
    ("UPDATE", "UPDATE table SET column = expression, ... [WHERE condition]"),
    ("MERGE", "MERGE INTO table USING source ON condition WHEN [NOT] MATCHED THEN ..."),
    ("DEDUPLICATE", "DEDUPLICATE table [KEYS (column, ...)] [SEQUENCE BY expression [DESC], ...]"),
    ("REPLACE", "INSERT INTO table REPLACE WHERE condition query"),
    ("RESTORE", "RESTORE TABLE table TO VERSION AS OF n"),
    ("OPTIMIZE", "OPTIMIZE table [FULL] [WHERE condition] [ZORDER BY (column, ...)]"),
    ("REORG", "REORG TABLE table [WHERE condition] APPLY (PURGE)"),
    ("VACUUM", "VACUUM table [RETAIN n HOURS] [DRY RUN]"),
];

pub fn names() -> impl Iterator<Item = &'static str> {
    COMMANDS.iter().map(|(name, ..)| *name)
}

pub fn topics() -> impl Iterator<Item = &'static str> {
    ["INSERT NEW"].into_iter().chain(OTHERS.iter().map(|(topic, _)| *topic))
}

pub fn usage(name: &str) -> Option<String> {
    let (_, argument, _) = COMMANDS.iter().rfind(|(known, ..)| *known == name)?;
    Some(format!("write it as {name} {argument}").trim_end().to_owned())
}

pub fn commands() -> String {
    const WIDTH: usize = 32;
    let line = |(name, argument, purpose)| match format!("{name} {argument}") {
        usage if usage.len() > WIDTH => format!("{usage}\n{:WIDTH$} {purpose}\n", ""),
        usage => format!("{usage:WIDTH$} {purpose}\n"),
    };
    COMMANDS.map(line).concat() + KEYS
}

pub fn statement(topic: &str) -> Result<String, String> {
    let words = Vec::from_iter(topic.split_whitespace().map(str::to_uppercase));
    let word = words.iter().find(|word| *word == "INDEX").or(words.first()).map_or("INSERT", String::as_str);
    if let Some((_, syntax)) = OTHERS.iter().find(|(topic, _)| *topic == word) {
        return Ok(format!("{syntax}\n"));
    }
    if word != "INSERT" {
        return Err(format!("there is no help on {topic}; {}", names::choices(word, topics())));
    }
    let option = |(name, values): (&str, Vec<String>)| {
        let values = match name {
            "ignore_columns" => "names, comma-separated".to_owned(),
            "quarantine_table" => "a table for the rows that are set aside".to_owned(),
            "max_invalid_rows" => "the most rows to set aside: a count, or a share such as '1%'".to_owned(),
            "user_metadata" => "a label for the commit".to_owned(),
            _ => values.join(", "),
        };
        format!("  {name:18}{values}\n")
    };
    Ok(INSERT_NEW.to_owned() + &String::from_iter(option_values().map(option)))
}
