//! Tests of the built command, run as a user runs it.
//!
//! Those that need a server or a terminal are ignored; `scripts/test-stores.sh` runs them.
#![cfg(unix)]

mod destructive;
mod examples;
mod failures;
mod interruptions;
mod output;
mod params;
mod races;
mod repl;
mod resources;
mod scripts;
mod stores;
mod support;
mod warehouse;
