//! Commands, and the results that they give.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use datafusion::logical_expr::LogicalPlanBuilder;
use datafusion::prelude::{DataFrame, SessionContext};
use datafusion_insert_new::Result;
use datafusion_insert_new::hooks::Command;
use futures::FutureExt;

/// How a statement counts for `SQLOptions`.
#[derive(Clone, Copy, PartialEq)]
pub enum Effect {
    Reads,
    Defines,
    Modifies,
}

/// `work` gives the statement's result, if it has one.
pub fn command<F>(effect: Effect, work: impl FnOnce(SessionContext) -> F + Send + 'static) -> Command
where
    F: Future<Output = Result<Option<RecordBatch>>> + Send + 'static,
{
    let work = move |context: SessionContext| {
        let result = work(context.clone());
        async move {
            Ok(match result.await? {
                Some(batch) => context.read_batch(batch)?,
                None => DataFrame::new(context.state(), LogicalPlanBuilder::empty(false).build()?),
            })
        }
        .boxed()
    };
    Command { defines: effect == Effect::Defines, modifies: effect == Effect::Modifies, work: Box::new(work) }
}

/// One row of named counts, and then the table's version.
pub fn counts(counts: &[(&str, Option<usize>)], version: Option<u64>) -> Result<Option<RecordBatch>> {
    let counts = counts.iter().map(|&(name, count)| (name, count.map(|count| count as u64)));
    let column = |(name, value): (_, Option<u64>)| {
        (name, Arc::new(Int64Array::from(vec![value.map(u64::cast_signed)])) as ArrayRef)
    };
    Ok(Some(RecordBatch::try_from_iter(counts.chain([("version", version)]).map(column))?))
}
