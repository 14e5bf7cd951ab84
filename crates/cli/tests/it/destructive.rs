//! `--allow-destructive`, and the notice that a protocol was raised.

use crate::support::{Sandbox, load};

#[test]
fn each_kind_allows_only_its_own_statements() {
    let kinds = [("compaction", "OPTIMIZE './t'"), ("vacuum", "VACUUM './t'"), ("rows", "DELETE FROM './t'")];
    let sandbox = Sandbox::new();
    sandbox.sql(&load("'./t'", 1, 3)).succeeded();
    for (needed, statement) in kinds {
        sandbox.sql(statement).failed(1, &["--allow-destructive"]);
        for (allowed, _) in kinds {
            let run = sandbox.run(&[&format!("--allow-destructive={allowed}"), "-c", statement]);
            if allowed == needed {
                run.succeeded()
            } else {
                run.failed(1, &[needed])
            };
        }
        sandbox.run(&["--allow-destructive", "-c", statement]).succeeded();
    }
}

#[test]
fn a_column_that_raises_a_new_tables_protocol_is_announced() {
    let sandbox = Sandbox::new();
    let create = |table: &str, at: &str| {
        sandbox.sql(&format!("INSERT NEW INTO './{table}' KEYS (at) SELECT {at} AS at"))
    };
    assert!(create("local", "TIMESTAMP '2026-01-01 00:00:00'").succeeded().stderr.contains("protocol"));
    assert!(!create("zoned", "'2026-01-01 00:00:00'::TIMESTAMPTZ").succeeded().stderr.contains("protocol"));
}
