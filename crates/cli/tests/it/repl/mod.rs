//! The command on a pseudo-terminal.

mod completion;
mod display;
mod editing;
mod interruptions;
