"""Threads, forks, signals and the command."""

import os
import pickle
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest

import insert_new

COMMAND = [sys.executable, "-m", "insert_new", "--format", "csv"]
ENDLESS = "SELECT count(*) FROM range(1000000000000000) WHERE value % 7 = 9"
IDS = pa.schema({"id": pa.int64()})


@pytest.fixture(autouse=True)
def ctrl_c_raises():
    """A shell's background job inherits SIGINT as ignored, and Python then installs no handler."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def test_threads_that_share_a_session_store_each_key_once(session, stored):
    def load(first):
        return session.insert("t", [{"id": n} for n in range(first, first + 100)], "id").inserted

    with ThreadPoolExecutor(8) as threads:
        assert sum(threads.map(load, range(0, 400, 50))) == len(stored()) == 450


def test_python_runs_on_while_a_statement_waits(session):
    os.mkfifo("rows.csv")

    def write():
        with open("rows.csv", "w") as pipe:
            pipe.write("id\n1\n")

    threading.Timer(0.2, write).start()
    assert len(session.sql("SELECT * FROM 'rows.csv'")) == 1


def test_no_other_library_is_needed(python):
    program = """
        import sys
        sys.modules.update(dict.fromkeys(["pyarrow", "pandas", "polars", "numpy", "deltalake", "typing_extensions"]))
        import insert_new
        insert_new.insert("t", [{"id": 1}], "id")
        print(insert_new.connect().sql("SELECT * FROM './t'").to_pylist())
    """
    assert python(program) == "[{'id': 1}]"


def test_forked_children_load_beside_their_parent(python):
    program = """
        import multiprocessing, threading, insert_new
        session = insert_new.connect()

        def load(first):
            return session.insert("t", [{"id": n} for n in range(first, first + 100)], "id").inserted

        inserted = [load(0)]
        thread = threading.Thread(target=lambda: inserted.append(load(50)))
        thread.start()
        with multiprocessing.get_context("fork").Pool(3) as children:
            theirs = children.map_async(load, range(100, 400, 50))
            inserted += [load(150), *theirs.get()]
            # Leaving the block would stop them with SIGTERM, which they may have inherited as ignored.
            children.close()
            children.join()
        thread.join()
        print(sum(inserted), len(session.sql("SELECT * FROM './t'")))
    """
    assert python(program) == "450 450"


def test_a_child_forked_within_a_statement_refuses_and_does_not_hang(python):
    program = """
        import os, pyarrow as pa, insert_new

        def batches():
            if child := os.fork():
                os.waitpid(child, 0)
                yield pa.record_batch({"id": [1]})
                return
            try:
                insert_new.insert("u", [{"id": 1}], "id")
            except insert_new.Error as error:
                print(error.code, flush=True)
            os._exit(0)

        rows = pa.RecordBatchReader.from_batches(pa.schema({"id": pa.int64()}), batches())
        print(insert_new.insert("t", rows, "id").inserted)
    """
    assert python(program).split() == ["forked", "1"]


def test_ctrl_c_in_a_stream_cancels_the_load(trees, stored, tmp_path):
    def batches():
        yield pa.record_batch([[3]], IDS)
        signal.raise_signal(signal.SIGINT)
        yield pa.record_batch([[4]], IDS)

    with pytest.raises(insert_new.Interrupted, match="committed nothing") as caught:
        insert_new.insert("t", pa.RecordBatchReader.from_batches(IDS, batches()), "id")
    assert pickle.loads(pickle.dumps(caught.value)).committed is False
    assert len(stored()) == 2
    assert len(list(tmp_path.rglob("*.parquet"))) == 1


def after_its_stream(number):
    """A stream that has the signal sent once the statement has read it, and so is under way."""

    def batches():
        yield pa.record_batch([[1]], IDS)
        threading.Timer(0.2, os.kill, [os.getpid(), number]).start()

    return {"feed": pa.RecordBatchReader.from_batches(IDS, batches())}


def test_ctrl_c_stops_a_query_and_the_session_goes_on(session):
    with pytest.raises(insert_new.Interrupted):
        session.sql(f"SELECT id FROM feed UNION ALL {ENDLESS}", tables=after_its_stream(signal.SIGINT))
    assert len(session.sql("SELECT 1")) == 1


def test_ctrl_c_after_the_commit_says_so(session):
    def interrupt():
        while not os.path.exists("t/_delta_log/00000000000000000000.json"):
            pass
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=interrupt, daemon=True).start()
    slow = "md5(repeat(CAST(id AS STRING), 2000)) = ''"
    with pytest.raises(insert_new.Interrupted, match="committed version 0") as caught:
        session.sql(f"INSERT NEW INTO './t' KEYS (id) SELECT value AS id FROM range(500000) RETURNING {slow}")
    assert (caught.value.committed, caught.value.version) == (True, 0)


def test_another_signals_exception_arrives_as_it_is(session, caplog):
    def time_out(*_):
        raise TimeoutError

    before = signal.signal(signal.SIGUSR1, time_out)
    with pytest.raises(TimeoutError):
        session.sql(f"SELECT id FROM feed UNION ALL {ENDLESS}", tables=after_its_stream(signal.SIGUSR1))
    signal.signal(signal.SIGUSR1, before)
    assert "committed nothing" in caplog.text


def test_the_package_runs_the_command(trees):
    assert subprocess.check_output([*COMMAND, "-c", "SELECT max(id) AS n FROM './t'"], text=True) == "n\n2\n"
    assert subprocess.run([*COMMAND, "-c", "SELEC"], check=False, capture_output=True).returncode == 1
    assert subprocess.check_output([*COMMAND, "--version"], text=True) == f"insert-new {insert_new.__version__}\n"


def test_the_command_handles_ctrl_c_itself():
    statements = ["-c", "SELECT 1 AS started", "-c", ENDLESS]
    with subprocess.Popen([*COMMAND, *statements], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as run:
        assert run.stdout.readline() == "started\n"
        run.send_signal(signal.SIGINT)
        assert run.wait(120) == 130
        assert "Traceback" not in run.stderr.read()
