//! Exposes files as a query's tables. Their column types follow the table that the query's rows go to.

mod calls;
mod keyless;
mod lineage;
mod lookups;
mod new_files;
mod origins;
mod read_once;
mod sources;
mod text_uses;
mod typing;

use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::parser::Statement;
use datafusion_insert_new::Result;
use datafusion_insert_new::extension::{Destination, FileQuery, Guess};

pub use self::sources::Inputs;
use self::sources::Sources;
pub use self::typing::wants_by_name;

pub async fn plan(mut query: FileQuery<'_>, inputs: &Inputs) -> Result<(LogicalPlan, Vec<Guess>)> {
    let (mut sources, destination) = Sources::open(&mut query, inputs).await?;
    let destination = destination.as_ref().filter(|_| !sources.files.is_empty());
    let Some((to, load)) = destination.and_then(|to| Some((to, to.files.as_ref()?))) else {
        return plan_checked(sources, query.statement, destination).await;
    };
    if load.quarantines_files() && !sources.is_idle() {
        lookups::require_whole(&mut sources, &query.statement, to).await?;
        keyless::set_aside_keyless(&mut sources, &query.statement, to).await?;
    }
    if sources.is_idle() {
        load.mark_idle();
        return Ok((LogicalPlanBuilder::empty(false).build()?, Vec::new()));
    }
    let (plan, guesses) = plan_checked(sources, query.statement, destination).await?;
    let extended = if load.policy.quarantines_rows() { origins::with_origins(&plan)? } else { None };
    Ok((extended.unwrap_or(plan), guesses))
}

async fn plan_checked(
    sources: Sources,
    query: Statement,
    destination: Option<&Destination>,
) -> Result<(LogicalPlan, Vec<Guess>)> {
    let has_parts =
        sources.files.iter().any(|(_, source)| source.files.is_new_files() || source.files.is_round());
    let (plan, guesses) = typing::plan_typed(sources, query, destination).await?;
    if has_parts && destination.is_some() {
        read_once::refuse_losses(&plan)?;
    }
    Ok((plan, guesses))
}
