//! Runs the target that `FUZZ_TARGET` names under libFuzzer. Start it with `scripts/fuzz.sh`.

#![no_main]

use std::sync::LazyLock;

use insert_new_fuzz::TARGETS;

static TARGET: LazyLock<fn(&[u8])> = LazyLock::new(|| {
    let wanted = std::env::var("FUZZ_TARGET").unwrap_or_default();
    TARGETS.iter().find(|(name, _)| *name == wanted).expect("FUZZ_TARGET must name a target").1
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| TARGET(input));
