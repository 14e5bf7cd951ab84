#!/usr/bin/env bash
# Fuzzes the parsers: scripts/fuzz.sh SECONDS [records|csv|json|script|sql|expression|pattern]...
# A failing input lands in crates/fuzz/inputs/, where the tests replay it. Needs a C++ compiler.
set -euo pipefail
cd "$(dirname "$0")/.."
seconds="${1:?usage: scripts/fuzz.sh SECONDS [TARGET]...}"
shift
(($#)) || set -- $(ls crates/fuzz/inputs)
target="${CARGO_TARGET_DIR:-$PWD/target}"
mkdir -p "$target/fuzz"

# Only our crates are instrumented, so the dependencies that the tests built serve here too.
cat >"$target/fuzz/instrument" <<'END'
#!/bin/sh
exec "$@" -Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=4 \
    -Cllvm-args=-sanitizer-coverage-inline-8bit-counters -Cllvm-args=-sanitizer-coverage-pc-table \
    -Cllvm-args=-sanitizer-coverage-trace-compares
END
chmod +x "$target/fuzz/instrument"
RUSTC_WORKSPACE_WRAPPER="$target/fuzz/instrument" \
    cargo build --workspace --locked --features insert-new-fuzz/libfuzzer --bin fuzz

for name in "$@"; do
    mkdir -p "$target/fuzz/$name"
    FUZZ_TARGET="$name" "$target/debug/fuzz" "$target/fuzz/$name" "$PWD/crates/fuzz/inputs/$name" \
        -max_total_time="$seconds" -max_len=400 -timeout=30 -artifact_prefix="$PWD/crates/fuzz/inputs/$name/"
done
