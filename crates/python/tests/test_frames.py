"""Each kind of frame arrives whole, with its types."""

import sqlite3
import uuid
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import insert_new

ROWS = {"id": [2, 3], "name": ["beech", "cedar"]}
IDS = pa.schema({"id": pa.int64()})


def stream(batches, schema=IDS):
    return pa.RecordBatchReader.from_batches(schema, batches)


class OnlyStream:
    def __init__(self, source):
        self.__arrow_c_stream__ = source.__arrow_c_stream__


FRAMES = {
    "table": lambda: pa.table(ROWS),
    "batch": lambda: pa.record_batch(ROWS),
    "sliced structs": lambda: pa.array([{"id": 9, "name": "x"}, *pa.table(ROWS).to_pylist()]).slice(1),
    "reader": lambda: pa.table(ROWS).to_reader(max_chunksize=1),
    "any stream": lambda: OnlyStream(pa.table(ROWS)),
    "polars": lambda: pl.DataFrame(ROWS),
    "categories": lambda: pl.DataFrame(ROWS, schema={"id": pl.UInt8, "name": pl.Categorical}),
    "lazy": lambda: pl.LazyFrame(ROWS),
    "pandas": lambda: pd.DataFrame(ROWS, index=[7, 9]),
    "pandas by key": lambda: pd.DataFrame(ROWS).set_index("id"),
    "pandas with its key twice": lambda: pd.DataFrame(ROWS).set_index("id", drop=False),
    "pandas with floats": lambda: pd.DataFrame({"id": [2, None, 3], "name": ["beech", "", "cedar"]}).dropna(),
    "duckdb": lambda: duckdb.sql("FROM (VALUES ('beech', 2), ('cedar', 3)) v (NAME, id)"),
    "dicts": lambda: pa.table(ROWS).to_pylist(),
    "result": lambda: insert_new.connect().sql("SELECT * FROM rows", tables={"rows": pa.table(ROWS)}),
}


@pytest.mark.parametrize("kind", FRAMES)
def test_only_new_keys_are_added(trees, stored, kind):
    outcome = insert_new.insert("t", FRAMES[kind](), keys=["id"])
    assert (outcome.inserted, outcome.skipped, outcome.version, outcome.committed) == (1, 1, 1, True)
    assert stored() == [{"id": 1, "name": "ash"}, {"id": 2, "name": "birch"}, {"id": 3, "name": "cedar"}]


@pytest.mark.parametrize("kind", FRAMES)
def test_a_new_table_has_just_the_frames_columns(session, kind):
    assert insert_new.insert("t", FRAMES[kind](), keys="id").created
    assert sorted(name.lower() for name in session.sql("SELECT * FROM './t'").columns) == ["id", "name"]


@pytest.mark.parametrize(
    "make",
    [
        list,
        pd.DataFrame,
        lambda: pl.LazyFrame(ROWS).filter(False),
        lambda: stream([]),
        lambda: pa.table(ROWS).slice(0, 0),
    ],
)
def test_no_rows_make_no_commit(trees, make):
    outcome = insert_new.insert("t", make(), "id")
    assert (outcome.inserted, outcome.committed, outcome.version) == (0, False, 0)
    with pytest.raises(insert_new.RejectedError) as caught:
        insert_new.insert("t", make(), "id", empty_source="reject")
    assert caught.value.rule == "empty_source"


def test_an_empty_list_cannot_create_a_table(tmp_path):
    assert insert_new.insert("t", [], "id").version is None
    assert not (tmp_path / "t" / "_delta_log").exists()


@pytest.mark.parametrize("make", [list, pa.Table.from_pylist, pl.DataFrame, pl.LazyFrame, pd.DataFrame])
def test_a_column_of_none_fits_any_type(trees, stored, make):
    insert_new.insert("t", make([{"id": 3, "name": None}]), "id")
    assert stored()[-1] == {"id": 3, "name": None}


@pytest.mark.parametrize("make", [list, pl.DataFrame, pl.LazyFrame])
def test_lists_that_are_all_empty_fit_any_list(session, stored, make):
    session.sql("CREATE TABLE './t' (id BIGINT, tags ARRAY<STRING>) USING DELTA")
    session.insert("t", make([{"id": 1, "tags": []}]), "id")
    assert stored() == [{"id": 1, "tags": []}]


def test_the_first_row_of_a_key_stays_first_across_batches(session, stored):
    frame = pa.table({"id": np.arange(200_000) % 3, "n": np.arange(200_000)})
    session.sql("CREATE TABLE './t' (id BIGINT, n BIGINT) USING DELTA")
    session.sql("INSERT INTO './t' SELECT * FROM frame ON CONFLICT (id) DO NOTHING", tables={"frame": frame})
    assert [row["n"] for row in stored()] == [0, 1, 2]


def test_python_values_come_back_as_they_went(session):
    row = {
        "id": 1,
        "flag": True,
        "ratio": 0.5,
        "price": Decimal("1.50"),
        "huge": 10**30,
        "text": "naïve '; --",
        "bytes": b"\x00\xff",
        "day": date(1, 1, 1),
        "local": datetime(2026, 3, 1, 12, 0, 0, 7),
        "instant": datetime(2026, 3, 1, 12, tzinfo=timezone(timedelta(hours=-5))),
        "tags": ["a", None],
        "nested": {"points": [{"x": 1}, None]},
    }
    session.insert("t", [row, {"id": 2}], "id")
    assert session.sql("SELECT * FROM './t' ORDER BY id").to_pylist() == [row, dict.fromkeys(row) | {"id": 2}]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1, 2.5], [1.0, 2.5]),
        ([1, Decimal("0.125")], [1, Decimal("0.125")]),
        ([np.int32(1), np.uint64(2)], [1, 2]),
        ([uuid.UUID(int=1), "x"], ["00000000-0000-0000-0000-000000000001", "x"]),
        ([pd.NaT, pd.Timestamp("2026-03-01")], [None, datetime(2026, 3, 1)]),
    ],
)
def test_a_column_takes_the_type_that_holds_all_its_values(session, values, expected):
    rows = session.sql("SELECT * FROM rows", tables={"rows": [{"v": value} for value in values]})
    assert [row["v"] for row in rows.to_pylist()] == expected


def holding_itself():
    loop = []
    loop.append(loop)
    return loop


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: [{"id": 1}, {"id": "2"}], "'id' holds both an int and a str"),
        (lambda: [{"id": True}, {"id": 2}], "both a bool and an int"),
        (lambda: [{"id": 2**53 + 1}, {"id": 0.5}], "would lose digits"),
        (lambda: [{"id": 10**38}], "does not fit a decimal"),
        (lambda: [{"id": Decimal("NaN")}], "does not fit a decimal"),
        (lambda: [{"id": pd.Timestamp(1)}], "Delta keeps microseconds"),
        (lambda: [{"id": datetime(2026, 1, 1)}, {"id": datetime.now(timezone.utc)}], "with a time zone"),
        (lambda: [{"id": 1, "a": {"b": [{1}]}}], r"'a\.b\[\]' holds a set"),
        (lambda: [{"id": 1, "loop": holding_itself()}], "nested more than"),
        (lambda: [{1: 1}], "make it a str"),
        (lambda: [{"id": 1}, (2,)], "item 1 is a tuple"),
        (lambda: {"id": [1]}, "a dict is not a frame"),
        (lambda: "rows.csv", "a str is not a frame"),
        (lambda: pa.array([1]), "one column of Int64"),
        (lambda: pa.array([{"id": 1}, None]), "a whole row is null"),
        (lambda: stream([pa.record_batch({"other": [1]})]), r"gave a batch with \(other Int64\)"),
        (lambda: pd.DataFrame({"id": [2**53 + 1, None]}).dropna(), "two keys may have become one"),
        (lambda: pd.DataFrame({"id": pd.Categorical([2.0**53])}), "two keys may have become one"),
        (lambda: pd.DataFrame({"id": [date(2026, 1, 1), datetime(2026, 1, 1, 5)]}), "both a date and a datetime"),
        (lambda: pd.DataFrame({"id": pd.period_range("2026-01", periods=1, freq="M")}), "type pandas.period"),
        (lambda: pa.table({"id": [1], "s": pa.StructArray.from_arrays([pa.array([1], pa.bool8())], ["b"])}), "bool8"),
        (lambda: pl.DataFrame({"id": [uuid.uuid4()]}), "'id' holds Object"),
        (lambda: pl.LazyFrame({"id": pl.Series([1], dtype=pl.Int128), "none": [None]}), "'id' holds Int128"),
        (lambda: duckdb.sql(f"SELECT {10**38 + 1}::HUGEINT AS id"), "more digits than its decimal type"),
    ],
)
def test_what_does_not_fit_a_column_is_refused(tmp_path, make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        insert_new.insert("t", make(), "id")
    assert not list(tmp_path.rglob("*.json"))


def test_a_fraction_does_not_fit_an_integer_key(trees):
    with pytest.raises(insert_new.RejectedError):
        insert_new.insert("t", pd.DataFrame({"id": [3.5]}), "id")


def test_large_integers_that_pandas_may_have_rounded_get_a_warning(session, caplog):
    frame = pd.DataFrame({"id": [1, 2], "parent": [2**60 + 1, None]})
    session.insert("t", frame, "id")
    session.sql("SELECT * FROM frame", tables={"frame": frame.dropna()})
    assert [record.code for record in caplog.records] == ["rounded"] * 2


@pytest.mark.parametrize("key", [1, "1"])
def test_a_key_that_pandas_made_a_float_is_still_the_same_key(key):
    insert_new.insert("t", [{"id": key}], "id")
    assert insert_new.insert("t", pd.DataFrame({"id": [1, None]}).dropna(), "id").skipped == 1


@pytest.mark.parametrize(
    ("frame", "expected"),
    [
        (pd.DataFrame({"v": pd.array([1.5, None], "double[pyarrow]")}), [{"v": 1.5}, {"v": None}]),
        (pd.DataFrame({"v": pd.Series(["a", np.nan, pd.NA], dtype=object)}), [{"v": "a"}, {"v": None}, {"v": None}]),
        (pd.DataFrame({"v": [np.array([1, 2]), None]}), [{"v": [1, 2]}, {"v": None}]),
        (pd.DataFrame([[10, 20]]).set_index(1), [{"1": 20, "0": 10}]),
        (pd.DataFrame({"k": ["a"], "v": [1]}).set_index("k", append=True), [{"k": "a", "v": 1}]),
        (pa.Table.from_pandas(pd.DataFrame({"v": [1]}, index=["x"])), [{"v": 1}]),
        (pa.table({"v": pa.array([1, 0], pa.bool8())}), [{"v": True}, {"v": False}]),
    ],
)
def test_a_librarys_own_forms_are_understood(session, frame, expected):
    assert repr(session.sql("SELECT * FROM frame", tables={"frame": frame}).to_pylist()) == repr(expected)


def test_an_empty_column_of_pandas_fits_any_type(session):
    session.sql("CREATE TABLE './t' (id BIGINT, at TIMESTAMP) USING DELTA")
    assert session.insert("t", pd.DataFrame({"id": [1], "at": [np.nan]}), "id").inserted == 1


def test_a_uuid_is_one_key_in_every_frame():
    key = uuid.uuid4()
    frames = [
        [{"id": key}],
        pd.DataFrame({"id": [key]}),
        pa.table({"id": pa.array([key.bytes], pa.uuid())}),
        duckdb.sql(f"SELECT UUID '{key}' AS id"),
    ]
    assert [insert_new.insert("t", frame, "id").inserted for frame in frames] == [1, 0, 0, 0]


@pytest.mark.parametrize("make", [list, pd.DataFrame, lambda _: pq.read_table("rows.parquet")])
def test_a_uuid_is_the_same_key_in_a_table_that_holds_its_bytes(session, make):
    key = uuid.uuid4()
    pq.write_table(pa.table({"Id": pa.array([key.bytes], pa.uuid())}), "rows.parquet")
    session.sql("INSERT NEW INTO './t' KEYS (id) SELECT * FROM 'rows.parquet'")
    assert session.sql("SELECT * FROM './t'").to_pylist() == [{"Id": key.bytes}]
    assert session.insert("t", make([{"ID": key}]), "id").skipped == 1


@pytest.mark.parametrize("make", [list, pd.DataFrame])
def test_the_first_decimals_do_not_make_a_table_round_later_ones(stored, make):
    for n, price in enumerate(["10", "9.99"]):
        insert_new.insert("t", make([{"id": n, "price": Decimal(price)}]), "id")
    assert [row["price"] for row in stored()] == [10, Decimal("9.99")]


@pytest.mark.parametrize(
    "cut",
    [
        lambda table: table.slice(1),
        lambda table: table.to_batches()[0].slice(1),
        lambda table: table.slice(1).to_reader(max_chunksize=1),
        lambda table: table.to_struct_array().chunk(0).slice(1),
    ],
)
def test_a_slice_of_nested_structs_keeps_its_rows(session, cut):
    deep = [{"a": {"b": {"c": n}}} for n in range(3)] + [None, {"a": None}]
    lists = pa.array([[item] for item in deep])
    table = pa.table({"deep": deep, "lists": lists, "fixed": lists.cast(pa.list_(lists.type.value_type, 1))})
    assert session.sql("SELECT * FROM t", tables={"t": cut(table)}).to_pylist() == table.to_pylist()[1:]


def test_a_stream_is_read_on_the_calling_thread():
    cursor = sqlite3.connect(":memory:").execute("VALUES (1), (2)")
    assert insert_new.insert("t", stream(pa.record_batch([[n]], IDS) for (n,) in cursor), "id").inserted == 2


@pytest.mark.parametrize(("wrap", "raised"), [(lambda it: it, ZeroDivisionError), (OnlyStream, ValueError)])
def test_a_stream_that_fails_part_way_commits_nothing(trees, stored, wrap, raised):
    batches = (pa.record_batch([[10 // n]], IDS) for n in (2, 1, 0))
    with pytest.raises(raised, match="by zero"):
        insert_new.insert("t", wrap(stream(batches)), "id")
    assert len(stored()) == 2


def test_a_lazy_frame_that_fails_raises_its_own_error():
    with pytest.raises(pl.exceptions.InvalidOperationError):
        insert_new.insert("t", pl.LazyFrame({"id": ["x"]}).cast(pl.Int64), "id")


def test_a_stream_is_never_taken_for_empty_on_a_second_read(session):
    def once():
        return {"feed": pa.table(ROWS).to_reader()}

    with pytest.raises(insert_new.StatementError, match="only once"):
        session.sql("SELECT id FROM feed UNION ALL SELECT id FROM feed", tables=once())
    session.sql("CREATE VIEW later AS SELECT * FROM feed", tables=once())
    with pytest.raises(insert_new.StatementError, match="only in the call"):
        session.sql("SELECT * FROM later")


def test_a_stream_larger_than_the_limit_is_not_held():
    held = []

    def batches():
        for n in range(40):
            held.append(pa.total_allocated_bytes())
            yield pa.record_batch({"id": range(n * 4000, (n + 1) * 4000), "text": ["x" * 1000] * 4000})

    schema = pa.schema({"id": pa.int64(), "text": pa.string()})
    assert insert_new.connect(memory_limit="64M").insert("t", stream(batches(), schema), "id").inserted == 160_000
    assert max(held) - held[0] < 64 << 20


def test_buffers_are_shared_and_not_copied(session):
    table = pa.table({"id": np.arange(1000)})
    for frame in (table, table.to_reader()):
        back = session.sql("SELECT * FROM frame", tables={"frame": frame}).to_arrow()
        assert back["id"].chunk(0).buffers()[1].address == table["id"].chunk(0).buffers()[1].address
