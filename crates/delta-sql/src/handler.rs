//! Decides which statements are ours. One about any other kind of table is left to DataFusion.

use async_trait::async_trait;
use datafusion_insert_new::extension::{Command, Statement, StatementHandler};
use datafusion_insert_new::{Error, Result};
use insert_new_common::invalid;

use crate::approval::Approval;
use crate::head::{Head, Verb, head};
use crate::read;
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
        let Some(head) = statement.parse_opening(head)? else { return define::show_tables(statement) };
        let command = match head.verb {
            Verb::Create { if_not_exists } => define::create(statement, &head, if_not_exists).await?,
            _ => match delta_target(statement, &head).await? {
                Some(table) => Some(self.command(statement, &head, table).await?),
                None => None,
            },
        };
        if head.explained && command.is_some() {
            return Err(invalid!(
                "EXPLAIN does not support {} on a Delta table; explain its query alone",
                head.words
            ));
        }
        Ok(command)
    }
}

impl Handler {
    async fn command(&self, statement: &Statement, head: &Head, table: TableHandle) -> Result<Command> {
        let approved =
            |kind, command| self.approval.require(kind, head.words.trim_end_matches(" FROM")).and(command);
        match head.verb {
            Verb::Insert { evolves, overwrites } => {
                let command = change::insert(statement, head, table, evolves, overwrites).await;
                if overwrites { approved(Destructive::Rows, command) } else { command }
            }
            Verb::Delete => approved(Destructive::Rows, change::delete(statement, head, table)),
            Verb::Update => approved(Destructive::Rows, change::update(statement, head, table)),
            Verb::Merge => approved(Destructive::Rows, change::merge(statement, head, table)),
            Verb::Restore => approved(Destructive::Rows, maintain::restore(statement, head, table).await),
            Verb::Optimize => approved(Destructive::Compaction, maintain::optimize(statement, head, table)),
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
