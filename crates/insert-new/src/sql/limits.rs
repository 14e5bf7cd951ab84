//! Refuses a statement that is too large or too deep, before anything recurses over it.

use datafusion::prelude::SessionConfig;
use insert_new_common::invalid;
use sqlparser::tokenizer::TokenWithSpan;

use super::shape::{Shape, measure};
use crate::{Error, Result};

/// The longest text that `run_sql` takes.
pub const MAX_STATEMENT_BYTES: usize = 32 << 20;
/// Whitespace counts too. Memory use depends more on tokens than on bytes.
const MAX_TOKENS: usize = 8_000_000;

/// What DataFusion can run on the 2 MiB stack of a Tokio worker, even unoptimised.
const ORDINARY: Shape =
    Shape { nesting: 64, depth: 400, unions: 1_000, steps: 60, reads: 20_000, doublings: 16 };
const DEEP: Shape = Shape { nesting: 256, depth: 5_000, unions: 2_000, steps: 500, ..ORDINARY };

/// Unoptimised, running an operator takes about 3.7 KB of stack, and a join about 22 KB.
const STEP_COST: usize = 6;

struct DeepStacks;

/// Raises the limits on depth, for a session whose every thread has a stack of 256 MiB.
pub fn allow_deep_statements(config: &mut SessionConfig) -> Result<()> {
    // One level of nesting takes up to three levels of the parser's recursion.
    let levels = 3 * DEEP.nesting + 10;
    config.options_mut().set("datafusion.sql_parser.recursion_limit", &levels.to_string())?;
    config.set_extension(DeepStacks.into());
    Ok(())
}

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
    let max = if config.get_extension::<DeepStacks>().is_some() { DEEP } else { ORDINARY };
    let found = measure(tokens.iter().map(|token| &token.token), max.nesting);
    let in_steps = "store a part of it in a table first";
    let stack = found.depth + STEP_COST * found.steps;
    let chain = format!("operators in a chain, where a join or a subquery counts as {STEP_COST}");
    let limits = [
        (found.nesting, max.nesting, "levels of brackets, CASE or types", "flatten it"),
        (
            found.doublings,
            max.doublings,
            "calls such as CAST, CASE, NOT or COALESCE within one another",
            "flatten them",
        ),
        (found.unions, max.unions, "UNIONs in a chain", "use one VALUES list, or a pattern such as '*.csv'"),
        (found.steps, max.steps, "joins and subqueries that build on one another", in_steps),
        (stack, max.depth, &chain, "use IN (...), or join with a VALUES list"),
        (found.reads, max.reads, "reads of tables, counting each use of a WITH query", in_steps),
    ];
    match limits.iter().find(|(found, max, ..)| found > max) {
        Some((_, max, what, way_out)) => {
            Err(invalid!("the statement is over the limit of {max} {what}; {way_out}"))
        }
        None => Ok(()),
    }
}
