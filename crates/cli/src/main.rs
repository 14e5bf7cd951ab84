//! The `insert-new` command: a SQL shell that loads facts into Delta Lake.

use std::process::ExitCode;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    insert_new::run_command(std::env::args_os().collect()).into()
}
