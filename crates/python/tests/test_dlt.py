"""The dlt destination."""

import deltalake
import dlt
import pytest
from dlt.pipeline.exceptions import PipelineStepFailed

from insert_new.dlt import destination


def run(rows, hints=None, **options):
    pipeline = dlt.pipeline("test", destination=destination("lake", **options), pipelines_dir="pipelines")
    pipeline.run(dlt.resource(rows, name="events", **{"primary_key": "id"} if hints is None else hints))


def test_each_key_is_stored_once_and_new_columns_are_added(stored):
    run([{"id": 1, "tags": ["a"]}, {"id": 1, "tags": ["a"]}])
    run([{"id": 1, "tags": ["b"]}, {"id": 2, "userName": "ann"}])
    assert stored("lake/events") == [
        {"id": 1, "tags": '["a"]', "user_name": None},
        {"id": 2, "tags": None, "user_name": "ann"},
    ]


@pytest.mark.parametrize(("order", "kept"), [("asc", 1), ("desc", 3)])
def test_hints_choose_among_repeats_and_partition(stored, order, kept):
    columns = {"n": {"dedup_sort": order}, "day": {"partition": True}}
    run([{"id": 1, "n": n, "day": "mon"} for n in (2, 1, 3)], {"primary_key": "id", "columns": columns})
    assert [row["n"] for row in stored("lake/events")] == [kept]
    assert deltalake.DeltaTable("lake/events").metadata().partition_columns == ["day"]


def test_a_rerun_is_no_conflict_but_a_changed_row_is():
    for _ in range(2):
        run([{"id": 1, "name": "ash"}], conflicts="reject")
    with pytest.raises(PipelineStepFailed, match="elm"):
        run([{"id": 1, "name": "elm"}], conflicts="reject")


@pytest.mark.parametrize(
    ("hints", "message"),
    [
        ({"primary_key": "id", "max_table_nesting": 2}, "asks for child tables"),
        ({}, "give it a primary_key"),
        ({"primary_key": "id", "write_disposition": "replace"}, "asks for replace"),
        ({"primary_key": "id", "write_disposition": "merge"}, "asks for merge"),
    ],
)
def test_what_the_destination_cannot_honour_is_refused(tmp_path, hints, message):
    with pytest.raises(PipelineStepFailed, match=message):
        run([{"id": 1, "items": [{"n": 1}]}], hints)
    assert not (tmp_path / "lake").exists()
