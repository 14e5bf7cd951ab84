//! Expressions over one row of a table.
//!
//! Those that a table stores (constraints, generated columns, defaults) are Spark SQL, and must give
//! what Spark gives in ANSI mode. DataFusion's planner types literals, operators and casts by other rules,
//! so they have a planner of their own:
//!
//! ```text
//! text ─▶ parse ─▶ plan ─▶ Value, a typed function of a batch ─▶ one PhysicalExpr
//!                   └─ literals, cast, arithmetic, conditions, functions
//! ```
//!
//! It admits only what `spark-tests/` compares with Spark, and refuses the rest by name. Where Spark
//! fails on a row, or its result is in doubt, the row fails.

mod arithmetic;
mod cast;
mod conditions;
mod date_pattern;
mod digits;
mod first_release;
mod functions;
mod interval;
mod java_regex;
mod literals;
mod parse;
mod physical;
mod plan;
mod row;
mod spelling;
mod types;
mod value;
mod zone;

pub use self::date_pattern::DatePattern;
pub use self::digits::Digits;
pub use self::first_release::{Dialect, Doubt, doubt};
pub(crate) use self::interval::Interval;
pub use self::physical::{constant_value, plan_spark};
pub use self::plan::Context;
pub use self::row::RowExpressions;
pub use self::spelling::{
    forbidden_in_generation, quote_name, spell_constraint, spell_for_spark, spell_for_statement, without_mark,
};
pub use self::types::{type_name, widens_losslessly};
pub(crate) use self::zone::MICROS_PER_DAY;
pub use self::zone::{Zone, session_zone};
