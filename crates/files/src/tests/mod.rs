//! Tests that need files of exact bytes. More on the readers under `INSERT NEW` is in `sql-tests/files_*.slt`.

mod changes;
mod columnar;
mod formats;
mod json;
mod large;
mod layouts;
mod saved_as;
mod values;

use arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::prelude::SessionContext;
use datafusion_insert_new::prelude::*;
use insert_new_delta::expression::type_name;
use itertools::Itertools;

use crate::FileReadersExt;

/// `sql` with `{}` for a folder that holds `files`. Gives `name TYPE, ... | value, ... | ...`, or the error.
/// Of several statements, parted by `;;`, the last one gives the result.
pub async fn query(files: &[(&str, &[u8])], sql: &str) -> Result<String, String> {
    let folder = tempfile::tempdir().unwrap();
    for (name, bytes) in files {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, bytes).unwrap();
    }
    let root = folder.path().to_str().unwrap();
    let run = async {
        let (context, sql) = (SessionContext::new().with_file_readers(), sql.replace("{}", root));
        let (earlier, last) = sql.rsplit_once(";;").unwrap_or(("", &sql));
        for statement in earlier.split_terminator(";;") {
            context.run_sql(statement).execute().await?.into_batches().await?;
        }
        let results = context.run_sql(last).execute().await?;
        let schema = results.schema();
        let columns =
            schema.fields.iter().map(|field| format!("{} {}", field.name(), type_name(field.data_type())));
        let (mut lines, format) =
            (vec![columns.collect_vec().join(", ")], FormatOptions::new().with_null("∅"));
        for batch in results.into_batches().await? {
            let columns = batch
                .columns()
                .iter()
                .map(|column| ArrayFormatter::try_new(column, &format).unwrap())
                .collect_vec();
            lines.extend(
                (0..batch.num_rows()).map(|row| columns.iter().map(|column| column.value(row)).join(", ")),
            );
        }
        datafusion_insert_new::Result::<_>::Ok(lines.join(" | "))
    };
    run.await.map(|table| table.replace(root, "")).map_err(|error| error.to_string().replace(root, ""))
}

/// Each case is a file's text, options, and the table. After `!` come the words of an error, parted by `..`.
pub async fn check(function: &str, cases: &[(&str, &str, &str)]) {
    let mut wrong = Vec::new();
    for (text, options, expected) in cases {
        let comma = if options.is_empty() { "" } else { ", " };
        let found =
            query(&[("f", text.as_bytes())], &format!("SELECT * FROM {function}('{{}}/f'{comma}{options})"))
                .await;
        let is_right = is_expected(&found, expected);
        wrong.extend(
            (!is_right).then(|| format!("{text:?} ({options})\n  gave {found:?}\n  not  {expected}")),
        );
    }
    assert!(wrong.is_empty(), "\n{}", wrong.join("\n"));
}

fn is_expected(found: &Result<String, String>, expected: &str) -> bool {
    match (found, expected.strip_prefix('!')) {
        (Ok(table), None) => table == expected,
        (Err(error), Some(words)) => words.split("..").all(|words| error.contains(words)),
        _ => false,
    }
}

/// `expected` is as for [`check`].
pub async fn expect(files: &[(impl AsRef<str>, Vec<u8>)], sql: &str, expected: &str) {
    let files = files.iter().map(|(name, bytes)| (name.as_ref(), bytes.as_slice())).collect_vec();
    let found = query(&files, sql).await;
    let names = files.iter().map(|(name, _)| name).join(", ");
    assert!(is_expected(&found, expected), "{sql}\n  on   {names}\n  gave {found:?}\n  not  {expected}");
}
