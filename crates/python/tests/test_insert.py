"""Targets, options, errors and notices of `insert`."""

import logging
import os
import pickle
import typing
import uuid
from pathlib import Path

import deltalake
import pytest

import insert_new

NEW = [{"id": 3, "name": "cedar"}]


@pytest.mark.parametrize(
    "target",
    [lambda: "t", lambda: "./t", lambda: Path("t"), lambda: Path("t").resolve(), lambda: Path("t").resolve().as_uri()],
)
def test_a_target_is_a_path_or_a_url(trees, target):
    assert insert_new.insert(target(), NEW, "id").version == 1


@pytest.mark.parametrize("folder", ["Events", "my table", "it's", "a.b", "50%"])
def test_text_is_a_folder_as_it_is_spelt(stored, folder):
    insert_new.insert(folder, NEW, "id")
    assert os.listdir() == [folder]


def test_a_delta_table_is_a_target_and_is_brought_up_to_date(trees):
    os.rename("t", "my table")
    table = deltalake.DeltaTable("my table", storage_options={"aws_region": "unused"})
    assert insert_new.insert(table, NEW, "id").version == table.version() == 1


def test_a_name_is_in_the_warehouse_and_a_path_is_not(tmp_path):
    session = insert_new.connect(Path("lake"))
    os.mkdir("elsewhere")
    os.chdir("elsewhere")
    session.insert("events", NEW, "id")
    session.insert(Path("events"), NEW, "id")
    assert sorted(str(log.parent.relative_to(tmp_path)) for log in tmp_path.rglob("_delta_log")) == [
        "elsewhere/events",
        "lake/events",
    ]


def test_a_primary_key_needs_no_keys(session):
    session.sql("CREATE TABLE './t' (id BIGINT PRIMARY KEY, name STRING) USING DELTA")
    outcome = insert_new.insert("t", NEW * 2)
    assert (outcome.inserted, outcome.keys) == (1, ("id",))


def test_clauses_and_options_are_keywords(stored):
    rows = [{"Id": 1, "Seen At": at, "day": "mon"} for at in (2, 3, 1)]
    insert_new.insert(
        "t", rows, "Id", partitioned_by="day", sequence_by="Seen At", duplicates="last", user_metadata="'"
    )
    table = deltalake.DeltaTable("t")
    assert stored(by="Id") == [rows[1]]
    assert (table.metadata().partition_columns, next(table.history())["userMetadata"]) == (["day"], "'")


def test_rows_are_set_aside(trees, session):
    rows = [{"id": "2", "name": "beech"}, {"id": "x", "name": "yew"}, {"id": "3", "name": "cedar"}]
    policy = {"conflicts": "quarantine", "invalid_rows": "quarantine", "quarantine_table": "bad"}
    assert not insert_new.insert("t", rows, "id", dry_run=True, **policy).committed
    assert insert_new.insert("t", rows, "id", max_invalid_rows=2, **policy).quarantined == 2
    assert len(session.sql("SELECT * FROM './bad'")) == 2
    assert insert_new.insert("t", rows[:1], "id", conflicts="reject", ignore_columns=["name"]).skipped == 1


def test_the_typed_options_are_the_engines(trees):
    hints = typing.get_type_hints(insert_new.Options)
    assert list(hints) == insert_new._native.OPTIONS
    for name, hint in hints.items():
        if typing.get_origin(hint) is typing.Literal:
            with pytest.raises(insert_new.StatementError) as caught:
                insert_new.insert("t", NEW, "id", **{name: "wrong"})
            assert all(value in str(caught.value) for value in typing.get_args(hint)), name


@pytest.mark.parametrize(
    ("call", "raised", "message"),
    [
        (lambda: insert_new.insert("t", NEW, key="id"), TypeError, "no option 'key'"),
        (lambda: insert_new.insert("t", NEW, [1]), TypeError, "keys must be a str"),
        (lambda: insert_new.insert(NEW, "t", "id"), TypeError, "target must be a path"),
        (lambda: insert_new.insert("t", NEW), insert_new.StatementError, "KEYS is keys="),
        (lambda: insert_new.insert("t", NEW, "idd"), insert_new.StatementError, "idd"),
        (lambda: insert_new.insert("t", NEW, "id", conflicts="quarantine"), insert_new.Error, "is name='value'"),
        (lambda: insert_new.insert("", NEW, "id"), insert_new.TableError, "no table"),
        (lambda: insert_new.insert(Path(__file__), NEW, "id"), insert_new.TableError, "is a file"),
        (lambda: insert_new.connect(memory_limit="lots"), ValueError, "memory_limit"),
        (lambda: insert_new.connect(allow_destructive=["all"]), ValueError, "rows, compaction, vacuum"),
    ],
)
def test_a_wrong_call_says_what_is_wrong(trees, call, raised, message):
    with pytest.raises(raised, match=message):
        call()


def test_a_rejection_keeps_its_facts_through_pickle(trees):
    with pytest.raises(insert_new.RejectedError) as caught:
        insert_new.insert("t", [{"id": 2, "name": "beech"}], "id", conflicts="reject")
    error = pickle.loads(pickle.dumps(caught.value))
    assert (type(error), str(error)) == (insert_new.RejectedError, str(caught.value))
    assert (error.code, error.retryable, error.rule, error.rows) == ("rejected", False, "conflicts", 1)
    assert error.examples == [{"key": {"id": "2"}, "incoming": {"name": "'beech'"}, "stored": {"name": "'birch'"}}]


def test_an_error_quotes_a_value_as_it_is(trees):
    with pytest.raises(insert_new.RejectedError) as caught:
        insert_new.insert("t", [{"id": "OPTIONS (a = 1)"}], "id")
    assert "'OPTIONS (a = 1)'" in str(caught.value)


def test_an_outcome_pickles():
    outcome = insert_new.insert("t", NEW, "id")
    assert pickle.loads(pickle.dumps(outcome)) == outcome


def test_notices_are_logged(caplog, session):
    caplog.set_level(logging.INFO, "insert_new")
    insert_new.insert("t", NEW * 2, "id")
    Path("rows.csv").write_text("id\n1\n")
    session.sql("INSERT NEW INTO './u' KEYS (id) SELECT * FROM 'rows.csv'")
    assert [(record.levelname, record.code) for record in caplog.records] == [
        ("INFO", "created"),
        ("WARNING", "repeats"),
        ("WARNING", "guessed_types"),
        ("INFO", "created"),
    ]


@pytest.mark.skipif("TEST_S3_PORT" not in os.environ, reason="scripts/test-stores.sh starts the server")
def test_storage_options_are_those_of_deltalake(python):
    url = f"s3://lake/{uuid.uuid4()}"
    options = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{os.environ['TEST_S3_PORT']}",
        "AWS_ACCESS_KEY_ID": "tester",
        "AWS_SECRET_ACCESS_KEY": os.environ["TEST_S3_KEY"],
        "AWS_REGION": "us-east-1",
        "allow_http": "true",
    }
    assert insert_new.insert(f"{url}/t", [{"id": 1}], "id", storage_options=options).created
    assert insert_new.insert(deltalake.DeltaTable(f"{url}/t", storage_options=options), [{"id": 2}], "id").version == 1
    with pytest.raises(insert_new.StorageError, match="credentials") as caught:
        insert_new.insert(f"{url}/t", [{"id": 3}], "id", storage_options=options | {"AWS_SECRET_ACCESS_KEY": "wrong"})
    assert not caught.value.retryable

    # A session's open connections must serve neither the child nor the parent after a fork.
    program = f"""
        import os, insert_new
        session = insert_new.connect({url!r}, storage_options={options!r})
        session.insert("t", [{{"id": 3}}], "id")
        child = os.fork()
        for n in range(3):
            session.insert("t", [{{"id": 10 + n}}, {{"id": (20 if child else 30) + n}}], "id")
        if not child:
            os._exit(0)
        print(os.waitpid(child, 0)[1], len(session.sql("SELECT * FROM t")))
    """
    assert python(program) == "0 12"
