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

/// What DataFusion adds to each internal error, on a line of its own.
const BUG_REPORT: &str = "This issue was likely caused by a bug in DataFusion";

/// An internal error is a bug too. Its first words alone do not show one, since the fuzzer learns to put them in its input.
fn require_explained(error: &datafusion_insert_new::Error) {
    let text = error.to_string();
    assert!(
        !(text.contains("Internal error") && text.lines().any(|line| line.starts_with(BUG_REPORT))),
        "{error}"
    );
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

#[test]
#[should_panic = "Internal error"]
fn an_internal_error_is_a_finding() {
    require_explained(&datafusion_insert_new::Error::internal("a bug"));
}
