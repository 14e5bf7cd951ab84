#!/usr/bin/env bash
# Compares each library's public API with its public-api.txt. With --update, rewrites those files.
set -euo pipefail
cd "$(dirname "$0")/.."
target="${CARGO_TARGET_DIR:-$PWD/target}"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# JSON output is unstable. Allowing that for all of cargo would rebuild the dependencies.
printf '#!/bin/sh\nRUSTC_BOOTSTRAP=1 exec rustdoc "$@"\n' >"$scratch/rustdoc"
chmod +x "$scratch/rustdoc"
RUSTDOC="$scratch/rustdoc" RUSTDOCFLAGS="-Z unstable-options --output-format json" \
    cargo doc --workspace --lib --no-deps --locked --quiet
cargo build --manifest-path scripts/list-api/Cargo.toml --target-dir "$target/list-api" --locked --quiet

for pair in insert-new:datafusion_insert_new delta-sql:datafusion_delta_sql files:datafusion_file_readers \
    distributed:datafusion_insert_new_distributed; do
    listing="crates/${pair%:*}/public-api.txt"
    "$target/list-api/debug/list-api" "$target/doc/${pair#*:}.json" >"$scratch/now"
    if [[ "$pair" == insert-new:* ]]; then
        # The library re-exports these types, and rustdoc lists their members only in their own crate.
        "$target/list-api/debug/list-api" "$target/doc/insert_new_common.json" >>"$scratch/now"
    fi
    sed -Ei 's/insert_new_common(::(error|notice|rejection))?\b/datafusion_insert_new/g' "$scratch/now"
    if [[ "${1:-}" == --update ]]; then
        cp "$scratch/now" "$listing"
    elif ! diff -u "$listing" "$scratch/now"; then
        echo "The public API changed. A line that is gone breaks its users; otherwise run $0 --update." >&2
        exit 1
    fi
done
