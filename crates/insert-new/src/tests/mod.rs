//! The library's tests, in one binary because each binary links all of DataFusion.
//! The statement's results and refusals are in `sql-tests/`.

mod api;
mod changes;
mod faults;
mod index;
mod limits;
mod memory;
mod model;
mod races;
mod requests;
mod simulation;
mod store;
mod world;

use std::cell::Cell;

thread_local! {
    /// Breaks the commit loop on purpose, to show that the simulation's auditor notices.
    pub static RECHECK_REMOVED: Cell<bool> = const { Cell::new(false) };
    /// Likewise for the index, whose blocks are then trusted whatever they hold.
    pub static CHECKSUMS_IGNORED: Cell<bool> = const { Cell::new(false) };
}
