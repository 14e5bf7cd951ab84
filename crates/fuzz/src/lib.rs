//! Fuzz targets. Each takes any bytes, and panics if a parser breaks a promise.
//!
//! `inputs/<target>/` has the seeds and every input that once failed. A test replays them.

mod expressions;
mod files;
mod script;
mod statements;

use std::sync::LazyLock;

use tokio::runtime::{Builder, Runtime};

/// A target, by the name of its folder in `inputs/`.
pub type Target = (&'static str, fn(&[u8]));

/// Every target.
pub const TARGETS: [Target; 7] = [
    ("records", files::records),
    ("csv", files::csv),
    ("json", files::json),
    ("script", script::script),
    ("sql", statements::sql),
    ("expression", expressions::expression),
    ("pattern", expressions::pattern),
];

static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_current_thread().enable_time().build().unwrap());

/// An internal error is a bug too.
fn require_explained(error: &datafusion_insert_new::Error) {
    assert!(!error.to_string().contains("Internal error"), "{error}");
}

#[test]
fn the_kept_inputs_pass() {
    for (name, target) in TARGETS {
        let folder = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("inputs").join(name);
        let inputs: Vec<_> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
        assert!(!inputs.is_empty(), "{name} has no inputs");
        for input in inputs {
            println!("{}", input.display());
            target(&std::fs::read(input).unwrap());
        }
    }
}
