//! Files as the tables of a query.

mod calls;
mod lineage;
mod listing;
mod stock;
mod typing;

pub(super) use calls::{spellings, take_calls};
pub use listing::{ListedFile, Listing};
pub(super) use stock::open_stock;
pub use typing::Destination;
pub(super) use typing::plan_typed;
