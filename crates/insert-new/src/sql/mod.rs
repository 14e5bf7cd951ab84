//! From SQL text to a logical plan: `INSERT NEW`, and whatever else DataFusion accepts.

mod date_functions;
mod defaults;
mod dialect;
mod expansion;
mod grammar;
mod guards;
mod handled;
mod in_subquery;
mod index;
mod limits;
mod literals;
mod names;
mod on_conflict;
mod operands;
mod params;
mod parse;
mod precedence;
mod shape;
mod sources;
mod statement;
mod stores;
mod struct_size;
mod visit;
mod whole_table;

pub use self::handled::SourceQuery;
pub(crate) use self::handled::{Planned, plan_sql};
pub use self::limits::{MAX_STATEMENT_BYTES, statement_too_long};
pub use self::on_conflict::OnConflict;
pub use self::sources::plan_statement;
pub use self::visit::{for_each_expression, visit_statement};
