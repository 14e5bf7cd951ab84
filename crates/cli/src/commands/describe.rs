//! `\d` and `\d table`.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, StringArray};
use datafusion::arrow::datatypes::Fields;
use datafusion::prelude::SessionContext;
use datafusion_insert_new::settings::Settings;
use datafusion_insert_new::target::{Target, target_table};
use datafusion_insert_new::{Error, Result};
use futures::future::BoxFuture;
use insert_new_delta::expression::type_name;
use insert_new_delta::log::TableCache;

use super::table_facts::table_facts;
use super::unquoted;
use crate::catalog::{self, local_path};
use crate::failure::Failure;
use crate::output::{Format, Layout, PrintError, print, print_text};
use crate::progress::Bar;
use crate::script::Statement;
use crate::script::lexer::{Kind, quoted, tokens};
use crate::shell::Shell;
use crate::terminal::say;

pub fn list(shell: &Shell, command: &Statement, script: Option<&str>) -> Result<(), Failure> {
    shell.supervise(command, script, async |stop, bar, _| {
        let tables = until(stop, catalog::tables(&shell.context)).await?;
        if tables.is_empty() && shell.layout.format == Format::Table {
            say(match Settings::of(shell.context.copied_config().options()).warehouse {
                Some(_) => "The warehouse has no tables yet.",
                None => "No table has a name here. Use a path, as in \\d ./trips, or start with --warehouse.",
            });
            return Ok(());
        }
        let rows =
            tables.into_iter().map(|table| [table.name, if table.is_view { "view" } else { "table" }.into()]);
        print_rows(shell, bar, ["name", "kind"], rows.collect()).await
    })
}

pub fn table(
    shell: &Shell,
    argument: &str,
    command: &Statement,
    script: Option<&str>,
) -> Result<(), Failure> {
    let table = in_sql(argument);
    // Error positions refer to the query that looks the table up.
    let query = Statement { text: catalog::select_all(&table), ..*command };
    shell.supervise(&query, script, async |stop, bar, _| {
        let (columns, facts) = until(stop, look_up(&shell.context, &table)).await?;
        let rows = columns.iter().map(|column| {
            let nullable = if column.is_nullable() { "yes" } else { "no" };
            [column.name().clone(), type_name(column.data_type()), nullable.to_owned()]
        });
        print_rows(shell, bar, ["column", "type", "nullable"], rows.collect()).await?;
        let facts = facts.into_iter().map(|(label, fact)| [label.to_owned(), fact]);
        match shell.layout.format {
            _ if facts.len() == 0 => Ok(()),
            Format::Table => {
                let line = |[label, fact]: [String; 2]| format!("{:13}{fact}\n", label + ":");
                Ok(print_text(&String::from_iter(facts.map(line)))?)
            }
            _ => print_rows(shell, bar, ["property", "value"], facts.collect()).await,
        }
    })
}

/// A name as it stands, and anything else as a quoted path, so that the argument cannot become SQL.
fn in_sql(argument: &str) -> String {
    let is_name = tokens(argument).enumerate().all(|(index, token)| match index % 2 {
        0 => matches!(token.kind, Kind::Word | Kind::Name) && !token.is_open,
        _ => token.is("."),
    });
    match is_name && !(argument.contains('.') && local_path(argument).exists()) {
        true => argument.to_owned(),
        false => quoted(&unquoted(argument), '\''),
    }
}

/// A view, a file, or a Delta table that cannot be written has only its columns to show.
async fn look_up(context: &SessionContext, table: &str) -> Result<(Fields, Vec<(&'static str, String)>)> {
    let columns = catalog::columns(context, table).await?;
    let state = context.state();
    let table = match table.starts_with('\'') {
        true => TableCache::at(&state, &unquoted(table)),
        false => target_table(&state, &Target::parse(table)).await,
    };
    let table = match table {
        Err(Error::InvalidTarget { .. }) => return Ok((columns, Vec::new())),
        table => table?,
    };
    let Some(snapshot) = table.snapshot_if_exists(&state).await? else { return Ok((columns, Vec::new())) };
    Ok(match snapshot.metadata.require_writable(&table) {
        Ok(()) => (snapshot.metadata.columns.clone(), table_facts(&state, &table, &snapshot).await?),
        Err(error) => (columns, vec![("Read-only", error.to_string())]),
    })
}

async fn until<T>(stop: BoxFuture<'static, ()>, work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::select! {
        () = stop => Err(Error::Cancelled),
        done = work => done,
    }
}

async fn print_rows<const N: usize>(
    shell: &Shell,
    bar: &mut Bar,
    header: [&str; N],
    rows: Vec<[String; N]>,
) -> Result<(), PrintError> {
    let column =
        |at: usize| Arc::new(StringArray::from_iter_values(rows.iter().map(|row| &row[at]))) as ArrayRef;
    let batch = RecordBatch::try_from_iter(header.into_iter().zip((0..N).map(column)))?;
    let layout = Layout { max_rows: usize::MAX, ..shell.layout };
    print(batch.schema(), futures::stream::iter([Ok(batch)]), layout, bar).await
}
