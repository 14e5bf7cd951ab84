//! Exposes files as a query's tables. Their column types follow the table that the query's rows go to.

mod calls;
mod keyless;
mod lineage;
mod new_files;
mod origins;
mod sources;
mod text_uses;
mod typing;

use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use datafusion_insert_new::Result;
use datafusion_insert_new::extension::{FileQuery, Guess};

pub use self::sources::Inputs;
use self::sources::Sources;

pub async fn plan(mut query: FileQuery<'_>, inputs: &Inputs) -> Result<(LogicalPlan, Vec<Guess>)> {
    let (mut sources, destination) = Sources::open(&mut query, inputs).await?;
    let destination = destination.as_ref().filter(|_| !sources.files.is_empty());
    let Some((to, load)) = destination.and_then(|to| Some((to, to.files.as_ref()?))) else {
        return typing::plan_typed(sources, query.statement, destination).await;
    };
    if load.quarantines_files() && !sources.is_idle() {
        keyless::set_aside_keyless(&mut sources, &query.statement, to).await?;
    }
    if sources.is_idle() {
        load.mark_idle();
        return Ok((LogicalPlanBuilder::empty(false).build()?, Vec::new()));
    }
    let (plan, guesses) = typing::plan_typed(sources, query.statement, destination).await?;
    new_files::refuse_limit(&plan)?;
    let extended = if load.policy.quarantines_rows() { origins::with_origins(&plan)? } else { None };
    Ok((extended.unwrap_or(plan), guesses))
}
