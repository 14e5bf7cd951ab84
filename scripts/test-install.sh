#!/usr/bin/env bash
# Installs what is committed, as users would: scripts/test-install.sh [command] [library] [wheel]
# From cold this builds DataFusion several times, also optimised, so .ci/run leaves it out.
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
    cargo package --workspace --locked --exclude insert-new-sqllogictest --exclude insert-new-fuzz --exclude insert-new-python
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

# Installs a requirement of pip's where nothing else is installed, and uses the package and its command.
try_python() {
    mkdir "$scratch/$1"
    cd "$scratch/$1"
    python3 -m venv venv
    venv/bin/pip install --quiet --disable-pip-version-check "$2"
    awk '/^```/ && found { exit } found; /^```python$/ { found = 1 }' "$checkout/docs/guides/python.md" >first.py
    venv/bin/python first.py | tee first.out
    grep -qx '1 new, 1 already there' first.out
    venv/bin/insert-new --format csv -f "$checkout/examples/tour.sql" | grep -x '0,4,0,0,0'
}

wheel_from_file_and_git() {
    python3 -m venv "$scratch/builder"
    "$scratch/builder/bin/pip" wheel --quiet --disable-pip-version-check --wheel-dir "$scratch/wheels" crates/python/
    local wheel=("$scratch"/wheels/insert_new-*-abi3-*.whl)
    wc -c "${wheel[0]}"
    (($(wc -c <"${wheel[0]}") < 100000000)) || { echo "the wheel is over PyPI's limit of 100 MB" >&2 && exit 1; }
    try_python from-file "${wheel[0]}"
    try_python from-git "git+file://$checkout@$(git -C "$checkout" rev-parse HEAD)#subdirectory=crates/python"
}

(($#)) || set -- command library wheel
for part in "$@"; do
    case "$part" in
    command) (command_from_git) ;;
    library) (library_from_package) ;;
    wheel) (wheel_from_file_and_git) ;;
    *) echo "usage: $0 [command] [library] [wheel]" >&2 && exit 2 ;;
    esac
done
