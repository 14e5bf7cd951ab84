//! Tests of the built command, run as a user runs it.
//!
//! Those that need a server are ignored; `scripts/test-stores.sh` runs them.
#![cfg(unix)]

mod commands;
mod destructive;
mod diagnoses;
mod examples;
mod failures;
mod files;
mod guides;
mod index;
mod interruptions;
mod limits;
mod output;
mod params;
mod races;
mod repl;
mod resources;
mod rounds;
mod scripts;
mod server;
mod stores;
mod support;
mod text;
mod warehouse;
mod workers;
