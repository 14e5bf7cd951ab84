//! Decides which statements are ours. One about any other kind of table is left to DataFusion.

use async_trait::async_trait;
use datafusion_insert_new::extension::{Command, Statement, StatementHandler};
use datafusion_insert_new::sql::OnConflict;
use datafusion_insert_new::{Error, Result};
use insert_new_common::invalid;

use crate::approval::Approval;
use crate::change::Insert;
use crate::head::{Head, Verb, head};
use crate::read;
use crate::rewrite::RowChange;
use crate::table::TableHandle;
use crate::{Destructive, change, define, maintain};

pub struct Handler {
    pub approval: Approval,
}

#[async_trait]
impl StatementHandler for Handler {
    async fn handle(&self, statement: &mut Statement) -> Result<Option<Command>> {
        // RESTORE has an AS OF of its own, and no query.
        if statement.parse_opening(head)?.is_none_or(|head| head.verb != Verb::Restore) {
            read::rewrite(statement).await?;
        }
        let Some(head) = statement.parse_opening(head)? else {
            return define::warehouse_command(statement).await;
        };
        let on_conflict =
            (head.words == "INSERT INTO").then(|| OnConflict::find(&statement.tokens)).flatten();
        let command = match head.verb {
            // The library plans DO NOTHING as an INSERT NEW.
            _ if on_conflict.as_ref().is_some_and(|clause| !clause.updates) => None,
            _ if let Some(clause) = on_conflict => {
                clause.set_apart(&mut statement.tokens);
                let table = TableHandle::existing(&statement.state, &head.name).await?;
                if !head.explained {
                    self.approval.require(Destructive::Rows, "ON CONFLICT DO UPDATE")?;
                }
                let change = change::upsert(statement, &head, &table.latest().await?)?;
                Some(change::command(statement, &head, table, change))
            }
            Verb::Create { if_not_exists } => define::create(statement, &head, if_not_exists).await?,
            _ => match delta_target(statement, &head).await? {
                Some(table) => Some(self.command(statement, &head, table).await?),
                None => None,
            },
        };
        if head.explained && !head.can_be_explained() && command.is_some() {
            let words = head.words;
            return Err(match head.explain_option {
                Some(option) => {
                    invalid!("EXPLAIN {option} does not support {words} on a Delta table; leave out {option}")
                }
                None => {
                    invalid!("EXPLAIN does not support {words} on a Delta table; explain its query alone")
                }
            });
        }
        Ok(command)
    }
}

impl Handler {
    async fn command(&self, statement: &Statement, head: &Head, table: TableHandle) -> Result<Command> {
        // Explaining changes nothing. A statement that does not parse is still refused for its kind first.
        let approved = |kind, words: &str, command| match head.explained {
            true => command,
            false => self.approval.require(kind, words).and(command),
        };
        let words = head.words.trim_end_matches(" FROM");
        let rows = |change: Result<RowChange>, table| {
            approved(
                Destructive::Rows,
                words,
                change.map(|change| change::command(statement, head, table, change)),
            )
        };
        match head.verb {
            Verb::Insert { evolves, overwrites } => {
                let insert =
                    statement.parse(head.rest, |parser| Insert::parse(parser, evolves, overwrites))?;
                if insert.removes_rows() && !head.explained {
                    self.approval
                        .require(Destructive::Rows, if overwrites { words } else { "REPLACE WHERE" })?;
                }
                insert.command(statement, head, table).await
            }
            Verb::Delete => rows(change::delete(statement, head), table),
            Verb::Update => rows(change::update(statement, head), table),
            Verb::Merge => rows(change::merge(statement, head), table),
            Verb::Deduplicate => rows(change::deduplicate(statement, head), table),
            Verb::Restore => {
                approved(Destructive::Rows, words, maintain::restore(statement, head, table).await)
            }
            Verb::Optimize => {
                approved(Destructive::Compaction, words, maintain::optimize(statement, head, table))
            }
            Verb::Reorg => approved(Destructive::Compaction, words, maintain::reorg(statement, head, table)),
            Verb::ShowProperties => define::show_properties(statement, head, table),
            Verb::ShowCreate => define::show_create(statement, head, table),
            Verb::Vacuum => maintain::vacuum(statement, head, table, &self.approval),
            Verb::Alter => define::alter(statement, head, table),
            Verb::Refused(hint) => Err(invalid!("{} is not supported on a Delta table; {hint}", head.words)),
            Verb::Create { .. } => Err(invalid!("there is already a Delta table at '{table}'")),
        }
    }
}

/// The Delta table that the statement is about, if it is about one.
async fn delta_target(statement: &Statement, head: &Head) -> Result<Option<TableHandle>> {
    if head.words.ends_with("REPLACE TABLE") {
        return define::new_table(statement, head, None).await;
    }
    // Dropping a registered name only forgets it.
    if head.words == "DROP TABLE" && define::is_registered(statement, &head.name)? {
        return Ok(None);
    }
    match TableHandle::existing(&statement.state, &head.name).await {
        Err(Error::InvalidTarget { .. }) if head.verb.is_shared() => Ok(None),
        found => found.map(Some),
    }
}
