import subprocess
import sys
import textwrap

import pytest

import insert_new


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # dlt would otherwise report each run to its makers, and keep its state in the home folder.
    monkeypatch.setenv("RUNTIME__DLTHUB_TELEMETRY", "false")
    monkeypatch.setenv("DLT_DATA_DIR", str(tmp_path / ".dlt"))
    monkeypatch.setenv("DAGSTER_DISABLE_TELEMETRY", "true")


@pytest.fixture
def session():
    with insert_new.connect() as session:
        yield session


@pytest.fixture
def trees():
    """The table ./t, at version 0."""
    insert_new.insert("t", [{"id": 1, "name": "ash"}, {"id": 2, "name": "birch"}], "id")


@pytest.fixture
def stored():
    """A table's rows, as deltalake reads them."""

    def read(table="t", by="id"):
        import deltalake

        return sorted(
            deltalake.DeltaTable(table).to_pyarrow_table(engine="datafusion").to_pylist(), key=lambda row: row[by]
        )

    return read


@pytest.fixture
def python():
    """Runs a program in a process of its own, and gives what it printed."""

    def run(program):
        done = subprocess.run(
            [sys.executable, "-c", textwrap.dedent(program)], check=False, capture_output=True, text=True, timeout=300
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    return run
