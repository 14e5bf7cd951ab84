"""`Session.sql` and its results."""

from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import Path

import duckdb
import polars as pl
import pyarrow as pa
import pytest

import insert_new

FEED = [{"id": 2, "name": "beech"}, {"id": 3, "name": "cedar"}]


def test_returning_gives_rows_and_an_outcome(trees, session):
    result = session.sql(
        "INSERT NEW INTO $t KEYS (id) SELECT * FROM Feed RETURNING name", params={"t": Path("t")}, tables={"Feed": FEED}
    )
    assert result.to_pylist() == [{"name": "cedar"}]
    assert (result.outcome.skipped, result.committed, result.version) == (1, True, 1)


def test_a_frame_is_for_one_statement_and_only_to_read(session):
    session.sql("CREATE TABLE kept AS SELECT * FROM feed", tables={"feed": pa.Table.from_pylist(FEED).to_reader()})
    assert session.sql("SELECT * FROM kept ORDER BY id").to_pylist() == FEED
    with pytest.raises(insert_new.StatementError, match="'feed' not found"):
        session.sql("SELECT * FROM feed")
    with pytest.raises(insert_new.Error):
        session.sql("INSERT INTO feed VALUES (4, 'elm')", tables={"feed": FEED})


def test_destructive_statements_need_their_approval(trees, session, stored):
    merge = "MERGE INTO './t' t USING feed f ON t.id = f.id WHEN MATCHED THEN UPDATE SET name = f.name"
    with pytest.raises(insert_new.StatementError, match=r"connect with allow_destructive=\['rows'\]"):
        session.sql(merge, tables={"feed": FEED})
    feed = pa.Table.from_pylist(FEED).to_reader()
    result = insert_new.connect(allow_destructive=["rows"]).sql(merge, tables={"feed": feed})
    assert (result.outcome, result.committed, stored()[1]["name"]) == (None, True, "beech")


@pytest.mark.parametrize(
    "value",
    [
        None,
        True,
        -(2**63),
        0.1,
        "'; DROP TABLE t; --",
        b"\x00",
        Decimal("-1.25"),
        date(2026, 3, 1),
        datetime(2026, 3, 1, 1, 2, 3, 4),
        datetime(2026, 3, 1, tzinfo=timezone.utc),
        [1, 2],
    ],
)
def test_a_parameter_is_a_value(session, value):
    assert session.sql("SELECT $v AS v", {"v": value}).to_pylist() == [{"v": value}]
    assert session.sql("SELECT $2 AS v", [0, value]).to_pylist() == [{"v": value}]


@pytest.mark.parametrize(
    ("statement", "code", "message"),
    [
        ("SELEC 1", "syntax", "Did you mean SELECT"),
        ("SELECT $missing", "invalid_statement", "pass one in params"),
        ("SELECT 1 / 0", "query", "zero"),
        ("CREATE TABLE t (id INT) USING DELTA", "invalid_statement", r"connect\(warehouse="),
        ("SELECT 1; SELECT 2", "invalid_statement", "one at a time"),
    ],
)
def test_errors_speak_of_python(session, statement, code, message):
    with pytest.raises(insert_new.Error, match=message) as caught:
        session.sql(statement)
    assert caught.value.code == code


def test_an_unknown_table_gets_a_suggestion():
    session = insert_new.connect("lake")
    session.insert("trips", FEED, "id")
    with pytest.raises(insert_new.Error, match="Did you mean trips"):
        session.sql("SELECT * FROM trps")


def test_the_memory_limit_holds():
    with pytest.raises(insert_new.OutOfResourcesError, match=r"connect\(\)'s memory_limit"):
        insert_new.connect(memory_limit="16M").sql("SELECT array_agg(value) FROM range(20000000)")


def test_a_closed_session_refuses(session):
    session.close()
    with pytest.raises(ValueError, match="closed"):
        session.sql("SELECT 1")


def test_every_library_reads_a_result(session):
    rows = [{"id": 2**62 + 1, "name": "ash"}, {"id": None, "name": "elm"}]
    result = session.sql("SELECT * FROM rows", tables={"rows": rows})
    assert pa.table(result).to_pylist() == result.to_arrow().to_pylist() == rows
    assert pl.DataFrame(result).to_dicts() == result.to_polars().to_dicts() == rows
    assert result.to_pandas()["id"][0] == 2**62 + 1
    assert duckdb.sql("SELECT count(id) FROM result").fetchall() == [(1,)]
    assert pa.schema(result).names == result.columns == ["id", "name"]


def test_a_statement_without_rows_has_an_empty_result(session):
    result = session.sql("SET TIME ZONE = 'UTC'")
    assert (len(result), result.to_pylist(), repr(result), result.to_arrow().num_rows) == (0, [], "(0 rows)", 0)


@pytest.mark.parametrize(
    "array",
    [
        pa.array([2**64 - 1, None], pa.uint64()),
        pa.array([1.5, None], pa.float32()),
        pa.array(["a", None]).dictionary_encode(),
        pa.array([b"ab", None], pa.binary(2)),
        pa.array([Decimal("-0.01"), None], pa.decimal256(40, 2)),
        pa.array([date(1969, 12, 31), None], pa.date64()),
        pa.array([time(23, 59, 59), None], pa.time32("s")),
        pa.array([timedelta(days=-1), None], pa.duration("ms")),
        pa.array([-1000, None], pa.timestamp("ns")),
        pa.array([1, None], pa.timestamp("s", "Asia/Tokyo")),
        pa.array([[1, None], None], pa.list_(pa.int8(), 2)),
        pa.array([[("k", 1)], None], pa.map_(pa.string(), pa.int32())),
        pa.array([{"a": [1]}, None]),
    ],
    ids=lambda array: str(array.type),
)
def test_values_are_those_that_pyarrow_gives(session, array):
    table = pa.table({"v": array})
    assert session.sql("SELECT * FROM t", tables={"t": table}).to_pylist() == table.to_pylist()


def test_what_python_cannot_hold_is_not_dropped(session):
    with pytest.raises(ValueError, match="years 1 to 9999"):
        session.sql("SELECT * FROM t", tables={"t": pa.table({"at": pa.array([2**62], pa.timestamp("s"))})}).to_pylist()
    with pytest.raises(ValueError, match="two columns named 'a'"):
        session.sql("SELECT * FROM (SELECT 1 AS a) x, (SELECT 2 AS a) y").to_pylist()
    assert session.sql("SELECT INTERVAL '1 month' AS v").to_pylist() == [{"v": "1 mons"}]


def test_text_stays_text_when_it_is_shown(session):
    result = session.sql('SELECT $v AS "<b>", value FROM range(21)', {"v": "<script>\x1b"})
    assert repr(result).splitlines()[:2] == ["<b>          | value", r"<script>\x1b | 0"]
    assert repr(result).splitlines()[21:] == ["(the first 20 of 21 rows)"]
    assert "<th>&lt;b&gt;</th>" in result._repr_html_()
    assert "<script>" not in result._repr_html_()
