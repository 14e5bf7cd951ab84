//! The library's tests, in one binary because each binary links all of DataFusion.
//! The statement's results and refusals are in `sql-tests/`.

mod api;
mod changes;
mod damage;
mod faults;
mod groups;
mod identity;
mod index;
mod ledger;
mod limits;
mod memory;
mod model;
mod primary_key;
mod races;
mod released;
mod requests;
mod rewrites;
mod scans;
mod silence;
mod simulation;
mod store;
mod transaction;
mod upkeep;
mod world;
