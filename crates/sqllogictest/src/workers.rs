//! Two workers in this process, for the second run of each file.

use std::sync::Mutex;

use datafusion::prelude::SessionContext;
use datafusion_insert_new_distributed::{RunningWorker, Worker, WorkerPool, WorkersExt};
use sqllogictest::{DefaultColumnType, QueryExpect, Record, StatementExpect};

use crate::Outcome;

const TOKEN: &str = "for the workers of one test file";

static STAYED_LOCAL: Mutex<Option<String>> = Mutex::new(None);

pub struct Pair([RunningWorker; 2]);

impl Pair {
    pub async fn start() -> Outcome<Self> {
        if log::set_logger(&Fallbacks).is_ok() {
            log::set_max_level(log::LevelFilter::Warn);
        }
        let start = || Worker::new(TOKEN).listen("127.0.0.1:0");
        Ok(Self([start().await?, start().await?]))
    }

    /// `context`, with every INSERT NEW sent to these workers.
    pub fn serve(&self, context: SessionContext) -> Outcome<SessionContext> {
        let addresses = self.0.iter().map(|worker| worker.address().to_string());
        let context = context.with_workers(WorkerPool::new(addresses, TOKEN))?;
        context.state_ref().write().config_mut().options_mut().set("insert_new.distribute", "always")?;
        Ok(context)
    }

    /// A statement that stayed local would pass without proving anything.
    pub fn finish(self) -> Outcome<()> {
        STAYED_LOCAL.lock()?.take().map_or(Ok(()), |warning| Err(warning.into()))
    }
}

/// A listing of a local plan still has to run, but its text is not compared.
pub fn without_listing(record: Record<DefaultColumnType>) -> Record<DefaultColumnType> {
    match record {
        Record::Query { loc, conditions, connection, sql, expected: QueryExpect::Results { .. }, retry }
            if sql.to_uppercase().starts_with("EXPLAIN") =>
        {
            Record::Statement { loc, conditions, connection, sql, expected: StatementExpect::Ok, retry }
        }
        other => other,
    }
}

struct Fallbacks;

impl log::Log for Fallbacks {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        let message = record.args().to_string();
        if let (true, Ok(mut first)) = (message.contains("without its workers"), STAYED_LOCAL.lock()) {
            first.get_or_insert(message);
        }
    }

    fn flush(&self) {}
}
