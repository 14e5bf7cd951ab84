//! Refuses a statement that is too large or too deep, before anything recurses over it.

use std::ops::ControlFlow;

use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::SessionConfig;
use datafusion::sql::parser::Statement;
use insert_new_common::invalid;
use sqlparser::ast::{Expr, GroupByExpr, Select, VisitorMut};
use sqlparser::tokenizer::TokenWithSpan;

use super::expansion::expands_beyond;
use super::shape::measure;
use super::visit::visit_statement;
use crate::{Error, Result, StatementLimits};

/// The longest text that `run_sql` takes.
pub const MAX_STATEMENT_BYTES: usize = 32 << 20;
/// Whitespace counts too. Memory use depends more on tokens than on bytes.
const MAX_TOKENS: usize = 8_000_000;
/// How many operators a join or a subquery counts as.
const STEP_COST: usize = 6;

/// The refusal of a text beyond [`MAX_STATEMENT_BYTES`].
pub fn statement_too_long() -> Error {
    too_large(format!("{} MiB", MAX_STATEMENT_BYTES >> 20))
}

fn too_many_tokens() -> Error {
    too_large(format!("{} million words, signs and blanks", MAX_TOKENS / 1_000_000))
}

fn too_large(limit: String) -> Error {
    invalid!("the statement is longer than the limit of {limit}; split it, or read its rows FROM a file")
}

/// A token takes about 90 bytes, so text that plainly has too many is refused before tokenising.
pub(super) fn check_text(sql: &str) -> Result<()> {
    let unquoted = || sql.split('\'').step_by(2).flat_map(str::bytes);
    let is_token = |byte: &u8| byte.is_ascii() && !byte.is_ascii_alphanumeric() && !b"_.".contains(byte);
    match sql.len() {
        length if length > MAX_STATEMENT_BYTES => Err(statement_too_long()),
        length if length > MAX_TOKENS && unquoted().filter(is_token).count() > MAX_TOKENS => {
            Err(too_many_tokens())
        }
        _ => Ok(()),
    }
}

pub(super) fn check_tokens(config: &SessionConfig, tokens: &[TokenWithSpan]) -> Result<()> {
    if tokens.len() > MAX_TOKENS {
        return Err(too_many_tokens());
    }
    let max = StatementLimits::of(config);
    let found = measure(tokens.iter().map(|token| &token.token), max.nesting);
    let in_steps = "store a part of it in a table first";
    let stack = found.depth + STEP_COST * found.steps;
    let chain = format!("operators in a chain, where a join or a subquery counts as {STEP_COST}");
    let limits = [
        (found.nesting, max.nesting, "levels of brackets, CASE or types", "flatten it"),
        (
            found.doublings,
            max.doubling_calls,
            "calls such as CAST, CASE, NOT or COALESCE within one another",
            "flatten them",
        ),
        (found.unions, max.unions, "UNIONs in a chain", "use one VALUES list, or a pattern such as '*.csv'"),
        (found.steps, max.joins, "joins and subqueries that build on one another", in_steps),
        (stack, max.operators, &chain, "use IN (...), or join with a VALUES list"),
        (found.reads, max.reads, "reads of tables, counting each use of a WITH query", in_steps),
    ];
    match limits.iter().find(|(found, max, ..)| found > max) {
        Some((_, max, what, way_out)) => Err(over_the_limit(*max, what, way_out)),
        None => Ok(()),
    }
}

/// DataFusion spells out every set before it counts them, and ignores `WITH ROLLUP` and its kin.
pub(super) fn check_grouping_sets(config: &SessionConfig, statement: &mut Statement) -> Result<()> {
    struct Check(usize);

    impl VisitorMut for Check {
        type Break = Error;

        fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
            match &select.group_by {
                GroupByExpr::All(modifiers) | GroupByExpr::Expressions(_, modifiers)
                    if !modifiers.is_empty() =>
                {
                    ControlFlow::Break(invalid!(
                        "{} after GROUP BY is not supported; write GROUP BY ROLLUP (...), CUBE (...) or GROUPING SETS (...)",
                        modifiers[0]
                    ))
                }
                GroupByExpr::Expressions(items, _) if grouping_sets(items) > self.0 => {
                    let way_out = "use ROLLUP, or list those you need in GROUPING SETS";
                    ControlFlow::Break(over_the_limit(self.0, "grouping sets", way_out))
                }
                _ => ControlFlow::Continue(()),
            }
        }
    }

    visit_statement(statement, &mut Check(StatementLimits::of(config).grouping_sets))
        .break_value()
        .map_or(Ok(()), Err)
}

fn grouping_sets(items: &[Expr]) -> usize {
    let sets = |item: &Expr| match item {
        Expr::Cube(columns) => 2_usize.saturating_pow(columns.len() as u32),
        Expr::Rollup(columns) => columns.len() + 1,
        Expr::GroupingSets(sets) => sets.len(),
        _ => 1,
    };
    items.iter().map(sets).fold(1, usize::saturating_mul)
}

pub(super) fn check_expansion(config: &SessionConfig, plan: &LogicalPlan) -> Result<()> {
    let max = StatementLimits::of(config).expansion;
    if expands_beyond(plan, max) {
        let what = "terms in one expression, once each column stands for the expression that computes it";
        return Err(over_the_limit(max, what, "store a part of it in a table first"));
    }
    Ok(())
}

pub(super) fn over_the_limit(max: usize, what: &str, way_out: &str) -> Error {
    invalid!("the statement is over the limit of {max} {what}; {way_out}")
}
