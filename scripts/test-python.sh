#!/usr/bin/env bash
# Runs the Python package's tests against a debug build.
#
#   scripts/test-python.sh [PYTEST ARGUMENTS...]
#
# The libraries are installed outside the checkout. Under scripts/test-stores.sh, the test on S3 runs too.
set -euo pipefail
cd "$(dirname "$0")/.."

python="${XDG_CACHE_HOME:-$HOME/.cache}/insert-new/python"
python3 -m venv "$python"
"$python/bin/pip" install --quiet --disable-pip-version-check -r crates/python/tests/requirements.txt

# With --tests, features are unified as for `cargo test`, so its dependencies are reused. maturin would rebuild them all.
cargo build --workspace --lib --tests --locked
library="${CARGO_TARGET_DIR:-$PWD/target}/debug/libinsert_new_python.$([[ $OSTYPE == darwin* ]] && echo dylib || echo so)"

package=$(mktemp -d)
trap 'rm -rf "$package"' EXIT
cp -R crates/python/insert_new "$package"
ln -s "$library" "$package/insert_new/_native.abi3.so"
cd crates/python
PYTHONPATH=$package PYTHONDONTWRITEBYTECODE=1 "$python/bin/pytest" -p no:cacheprovider "$@"
