#!/usr/bin/env bash
# Runs spark-tests/, which compares the command with real Spark and Delta on the same tables.
#
#   scripts/test-spark.sh [PYTEST ARGUMENTS...]
#
# Spark is installed once, outside the checkout. INSERT_NEW names the command to test; without it,
# the debug build is made and used.
set -euo pipefail
cd "$(dirname "$0")/.."

# A change to either list of versions gives a new folder.
versions=$(cat spark-tests/requirements.txt spark-tests/pom.xml | cksum | cut -d ' ' -f 1)
spark="${XDG_CACHE_HOME:-$HOME/.cache}/insert-new/spark-$versions"

fail() {
  echo "test-spark: $*" >&2
  exit 1
}

need() {
  command -v "$1" >/dev/null || fail "$1 is not on the PATH; $2"
}

install() {
  need mvn "it fetches Delta's jars. Install Maven, and run this again"
  python3 -m venv "$spark/venv" &&
    "$spark/venv/bin/pip" install --quiet --disable-pip-version-check -r spark-tests/requirements.txt &&
    mvn --quiet --batch-mode --file spark-tests/pom.xml dependency:copy-dependencies \
      -DincludeScope=runtime -DoutputDirectory="$spark/jars" -DmarkersDirectory="$spark/markers"
}

need java "Spark runs on it. Install Java 17 or 21, and run this again"
need python3 "the tests are written in it. Install Python 3.10 or later, and run this again"
# The mark is written last, so an interrupted installation is done again.
if [[ ! -e $spark/.installed ]]; then
  echo "test-spark: installing $spark" >&2
  rm -rf "$spark"
  install >&2 || fail "cannot install Spark"
  touch "$spark/.installed"
fi

if [[ -z ${INSERT_NEW:-} ]]; then
  # The tests' own build, which has the command too. `cargo build` would unify features anew.
  cargo test --workspace --locked --no-run --quiet
  INSERT_NEW="${CARGO_TARGET_DIR:-$PWD/target}/debug/insert-new"
fi
export INSERT_NEW DELTA_JARS="$spark/jars" PYTHONDONTWRITEBYTECODE=1
cd spark-tests
exec "$spark/venv/bin/pytest" -p no:cacheprovider "$@"
