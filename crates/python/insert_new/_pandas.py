"""A pandas DataFrame as a pyarrow Table, column by column."""

from collections.abc import Sequence
from typing import Any

from ._endings import logger
from ._native import column_of

try:
    import pyarrow
    import pyarrow.compute
except ImportError as cause:
    raise ImportError("pandas needs pyarrow to hand over a DataFrame; pip install pyarrow") from cause

# From here on, a float no longer tells neighbouring integers apart.
_FIRST_INEXACT = 2.0**53
_BEYOND_INTEGERS = 2.0**64


def table_of(data: Any, keys: Sequence[str]) -> object:
    """`keys` is empty if only the statement or the table knows them."""
    # Someone chose to name these levels, as set_index and groupby do. The others only number the rows.
    levels = [
        (name, data.index.set_names([None] * data.index.nlevels).get_level_values(at))
        for at, name in enumerate(data.index.names)
        if name is not None and name not in data.columns
    ]
    columns = [(str(name), series) for name, series in [*levels, *data.items()]]
    return pyarrow.table([_column(name, series, keys) for name, series in columns], [name for name, _ in columns])


def _column(name: str, series: Any, keys: Sequence[str]) -> object:
    if series.dtype == object:
        # pyarrow would fit every value to the type of the first, and cut a datetime to a date.
        values = [None if missing else value for value, missing in zip(series.to_numpy(), series.isna(), strict=True)]
        column = pyarrow.array(column_of(name, values))
    elif series.dtype == "float64" and len(series) and series.isna().all():
        # This is how pandas reads an empty column, whatever its type should be.
        return pyarrow.nulls(len(series))
    else:
        column = pyarrow.array(series, from_pandas=True)
    stored = column.type.value_type if pyarrow.types.is_dictionary(column.type) else column.type
    return _floats(name, column, keys) if pyarrow.types.is_floating(stored) else column


def _floats(name: str, column: Any, keys: Sequence[str]) -> object:
    """pandas turns a column of integers into floats as soon as one is missing, and rounds the large ones."""
    is_key = name.lower() in (key.lower() for key in keys)
    if keys and not is_key and not column.null_count:
        return column
    compute, floats = pyarrow.compute, column.cast("float64")
    largest = compute.max(compute.abs(floats)).as_py() or 0
    if not (is_key or largest >= _FIRST_INEXACT) or largest > _BEYOND_INTEGERS:
        return column
    if not compute.all(compute.equal(compute.trunc(floats), floats)).as_py():
        return column
    if largest < _FIRST_INEXACT:
        # As a float, the key 1 would be the text '1.0', and would give a new table a DOUBLE key.
        return floats.cast("int64")
    problem = (
        f"column '{name}' holds whole numbers beyond 2**53 as floats, so pandas may have rounded them; "
        "read it with dtype='Int64'"
    )
    if is_key:
        raise ValueError(f"the key {problem}, since two keys may have become one")
    logger.warning("The %s", problem, extra={"code": "rounded"})
    return column
