//! Tests that need a hand inside the commit loop. The rest are in `tests/` and `sql-tests/`.

use std::cell::Cell;

thread_local! {
    /// Breaks the commit loop on purpose, to show that the simulation's auditor notices.
    pub static RECHECK_REMOVED: Cell<bool> = const { Cell::new(false) };
}
