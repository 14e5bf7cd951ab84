#!/usr/bin/env bash
# Installs what is committed, as users would: scripts/test-install.sh [command] [library]
# From cold this builds DataFusion three times, once optimised, so .ci/run leaves it out.
set -euo pipefail
cd "$(dirname "$0")/.."
checkout=$PWD
export CARGO_TARGET_DIR="${CARGO_TARGET_DIR:-$checkout/target}"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

command_from_git() {
    cargo install --locked --git "file://$checkout" --rev "$(git rev-parse HEAD)" --root "$scratch/installed" insert-new
    mkdir "$scratch/elsewhere"
    cd "$scratch/elsewhere"
    "$scratch/installed/bin/insert-new" --version
    "$scratch/installed/bin/insert-new" --format csv -f "$checkout/examples/tour.sql" | tee tour.out
    grep -qx '0,4,0,0,0' tour.out
}

library_from_package() {
    # A package does not inherit the workspace's profile.
    export CARGO_PROFILE_DEV_DEBUG=false
    cargo package --workspace --locked --exclude insert-new-sqllogictest --exclude insert-new-fuzz
    local internal=(insert-new-common insert-new-delta insert-new-listing)
    for package in datafusion-insert-new "${internal[@]}"; do
        tar -xzf "$(ls -t "$CARGO_TARGET_DIR/package/$package"-[0-9]*.crate | head -1)" -C "$scratch"
    done
    cargo new --quiet --vcs none "$scratch/user"
    cd "$scratch/user"
    printf '[patch.crates-io]\n' >>Cargo.toml
    for package in "${internal[@]}"; do
        printf '%s = { path = "%s" }\n' "$package" "$(echo "$scratch/$package"-[0-9]*)" >>Cargo.toml
    done
    cargo add --quiet --path "$scratch"/datafusion-insert-new-[0-9]*
    cargo add --quiet datafusion@55 tokio --features tokio/macros,tokio/rt-multi-thread
    sed -n '/^```rust$/,/^```$/{/^```/!p}' "$checkout/README.md" >src/main.rs
    cargo run | tee run.out
    grep -qx '1 new, 1 already there' run.out
}

(($#)) || set -- command library
for part in "$@"; do
    case "$part" in
    command) (command_from_git) ;;
    library) (library_from_package) ;;
    *) echo "usage: $0 [command] [library]" >&2 && exit 2 ;;
    esac
done
