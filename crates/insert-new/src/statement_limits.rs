//! The limits on a statement's size that an embedder can set. `sql/limits.rs` applies them.

use datafusion::prelude::SessionConfig;
use insert_new_common::invalid;

use crate::Result;

/// Unoptimised, running an operator takes about 3.7 KB of stack, and a join about 22 KB.
const STACK_BYTES_PER_OPERATOR: usize = 5 << 10;

/// How large a statement [`run_sql`](crate::SessionContextExt::run_sql) accepts. A larger one is refused
/// before it is planned.
///
/// The default is what runs on the 2 MiB stack of a Tokio thread, even unoptimised. Give others to
/// [`with_statement_limits`](crate::SessionContextExt::with_statement_limits).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct StatementLimits {
    /// Brackets, `CASE`s and types within one another.
    pub nesting: usize,
    /// Operators in a chain, where a join or a subquery counts as 6.
    pub operators: usize,
    /// `UNION`s in a chain.
    pub unions: usize,
    /// Joins, other set operations and subqueries that build on one another.
    pub joins: usize,
    /// Reads of tables, counting each use of a `WITH` query.
    pub reads: usize,
    /// Calls such as `CAST` and `COALESCE` within one another, each of which doubles the work of planning.
    pub doubling_calls: usize,
    /// The grouping sets of one `GROUP BY`. A `CUBE` of `n` columns has `2^n`.
    pub grouping_sets: usize,
    /// The terms that one condition gains when its columns are replaced by their expressions, and the
    /// fields within one column.
    pub expansion: usize,
}

impl Default for StatementLimits {
    fn default() -> Self {
        Self { nesting: 64, operators: 400, unions: 1_000, joins: 60, ..Self::MAX }
    }
}

impl StatementLimits {
    /// The highest limits that can be set. The `insert-new` command has these.
    pub const MAX: Self = Self {
        nesting: 256,
        operators: 5_000,
        unions: 2_000,
        joins: 500,
        reads: 20_000,
        doubling_calls: 16,
        grouping_sets: 1 << 16,
        expansion: 250_000,
    };

    /// The stack that each thread of the runtime needs under these limits, and so does a thread that
    /// calls `block_on`. Give it to Tokio's `thread_stack_size`.
    pub const fn thread_stack_bytes(&self) -> usize {
        let bytes = self.operators.saturating_mul(STACK_BYTES_PER_OPERATOR);
        if bytes > 2 << 20 { bytes } else { 2 << 20 }
    }

    pub(crate) fn of(config: &SessionConfig) -> Self {
        config.get_extension::<Self>().as_deref().copied().unwrap_or_default()
    }

    pub(crate) fn install(self, config: &mut SessionConfig) -> Result<()> {
        let mut with_maxima = self.by_name().into_iter().zip(Self::MAX.by_name());
        if let Some(((name, _), (_, max))) = with_maxima.find(|((_, limit), (_, max))| limit > max) {
            return Err(invalid!("the limit on {name} cannot be above {max}; lower it"));
        }
        // One level of nesting takes up to three levels of the parser's recursion.
        let levels = 3 * self.nesting + 10;
        config.options_mut().set("datafusion.sql_parser.recursion_limit", &levels.to_string())?;
        config.set_extension(self.into());
        Ok(())
    }

    fn by_name(&self) -> [(&'static str, usize); 8] {
        [
            ("nesting", self.nesting),
            ("operators", self.operators),
            ("unions", self.unions),
            ("joins", self.joins),
            ("reads", self.reads),
            ("doubling_calls", self.doubling_calls),
            ("grouping_sets", self.grouping_sets),
            ("expansion", self.expansion),
        ]
    }
}
