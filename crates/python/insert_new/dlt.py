"""A destination for dlt that stores each primary key once. It needs the extra `insert-new[dlt]`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

try:
    import dlt
    import pyarrow
    import pyarrow.parquet
    from dlt.common.destination import Destination
    from dlt.common.destination.exceptions import DestinationTerminalException
    from dlt.common.schema import TTableSchema
except ImportError as cause:
    raise ImportError("the dlt destination needs dlt and pyarrow; install insert-new with its extra [dlt]") from cause

from ._arguments import Location, Options, policy
from ._errors import Error
from ._session import connect

if TYPE_CHECKING:
    from typing_extensions import Unpack


def destination(
    warehouse: Location,
    *,
    memory_limit: int | str | None = None,
    storage_options: Mapping[str, object] | None = None,
    **options: Unpack[Options],
) -> Destination[Any, Any]:
    """Loads each resource into the Delta table of its name in `warehouse`, with its `primary_key` as the keys.

    It takes the arguments of `connect`, and the `Options` of `insert`. Two defaults differ: new columns are added to
    the table, and a key that repeats within a load is stored once, as the column hint `dedup_sort` chooses.
    """
    policy(options)
    session = connect(warehouse, memory_limit=memory_limit, storage_options=storage_options)

    def load(path: Any, table: TTableSchema) -> None:
        _require_supported(table)
        name, columns = table["name"], table["columns"]
        keys, order = _hinted(table, "primary_key"), _hinted(table, "dedup_sort")
        defaults: Options = {"schema_evolution": "additive", "duplicates": "any"}
        if order:
            defaults["duplicates"] = "last" if columns[order[0]]["dedup_sort"] == "desc" else "first"
        with pyarrow.parquet.ParquetFile(path) as file:
            # The file also has dlt's own columns, which differ in each run.
            schema = pyarrow.schema([field for field in file.schema_arrow if field.name in columns])
            rows = pyarrow.RecordBatchReader.from_batches(schema, file.iter_batches(columns=schema.names))
            try:
                session.insert(
                    f'"{name}"',
                    rows,
                    keys,
                    partitioned_by=_hinted(table, "partition") or None,
                    sequence_by=order,
                    **defaults | options,
                )
            except Error as error:
                if error.retryable:
                    raise
                raise DestinationTerminalException(str(error)) from error

    make = dlt.destination(
        load,
        name="insert_new",
        batch_size=0,
        loader_file_format="parquet",
        naming_convention="snake_case",
        # Child tables would have no keys, so nested values stay in their row, as JSON.
        max_table_nesting=0,
        loader_parallelism_strategy="table-sequential",
    )
    return make()


def _hinted(table: TTableSchema, hint: str) -> list[str]:
    return [column for column, hints in table["columns"].items() if hints.get(hint)]


def _require_supported(table: Any) -> None:
    if table.get("parent") or table.get("x-normalizer", {}).get("max_nesting"):
        problem = "asks for child tables, whose rows would have no keys; leave max_table_nesting out"
    elif not _hinted(table, "primary_key"):
        problem = "has no keys; give it a primary_key"
    elif (disposition := table.get("write_disposition", "append")) != "append":
        problem = f"asks for {disposition}, but stored rows never change here; use write_disposition='append'"
    else:
        return
    raise DestinationTerminalException(f"the resource {table['name']} {problem}")
