"""Tells the kinds of frame apart. No library is imported for that: its frames exist only once it has been."""

import sys
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ._results import Result

# From here on, a float no longer tells neighbouring integers apart.
_FIRST_INEXACT = 2**53


@dataclass(frozen=True)
class Frame:
    start: object
    """A list of dicts, the bytes of an Arrow IPC stream, or something with Arrow's C interface. It settles the columns."""
    rest: Iterator[object] | None = None
    """Further parts. Python iterates them, so that what they raise reaches the caller as it is."""
    is_stream: bool = False


def is_a(value: object, module: str, *classes: str) -> bool:
    loaded = sys.modules.get(module)
    return loaded is not None and isinstance(value, tuple(getattr(loaded, name) for name in classes))


def frame_of(data: Any, keys: Sequence[str] = ()) -> Frame:
    if isinstance(data, list | tuple):
        return Frame(list(data))
    if is_a(data, "pandas", "DataFrame"):
        return Frame(_from_pandas(data, keys))
    if is_a(data, "polars", "DataFrame"):
        return Frame(_from_polars(data))
    if is_a(data, "polars", "LazyFrame"):
        return Frame(_from_polars(data.clear().collect()), _batches_of(data), is_stream=True)
    if is_a(data, "pyarrow", "RecordBatchReader"):
        return Frame(data.schema.empty_table(), iter(data), is_stream=True)
    if isinstance(data, Result) or is_a(data, "pyarrow", "Table") or hasattr(data, "__arrow_c_array__"):
        return Frame(data)
    if hasattr(data, "__arrow_c_stream__"):
        return Frame(data, is_stream=True)
    raise TypeError(
        f"a {type(data).__name__} is not a frame; pass a list of dicts, "
        "or a table of pyarrow, Polars, pandas, DuckDB or any library with Arrow's C interface"
    )


def _batches_of(lazy: Any) -> Iterator[object]:
    """A generator, so that the query starts only if the statement reads it."""
    yield from map(_from_polars, lazy.collect_batches())


def _from_polars(data: Any) -> object:
    """Polars's C interface gives the type Null, at any depth, a buffer that arrow-rs refuses. Its IPC does not."""
    return data.write_ipc_stream(None).getvalue() if "Null" in str(data.dtypes) else data


def _from_pandas(data: Any, keys: Sequence[str]) -> object:
    try:
        import pyarrow
    except ImportError as cause:
        raise ImportError("pandas needs pyarrow to hand over a DataFrame; pip install pyarrow") from cause

    # Someone chose to name these levels, as set_index and groupby do. The others only number the rows.
    named = [name for name in data.index.names if name is not None and name not in data.columns]
    if named:
        data = data.reset_index(level=named)
    for name, column in data.items():
        if column.dtype.kind == "f":
            _check_floats(str(name), column, keys)
    return pyarrow.Table.from_pandas(data, preserve_index=False)


def _check_floats(name: str, column: Any, keys: Sequence[str]) -> None:
    """pandas turns a column of integers into floats as soon as one is missing, and rounds the large ones."""
    is_key = name.lower() in (key.lower() for key in keys)
    if not (is_key or column.hasnans):
        return
    values = column.dropna()
    if not values.abs().between(_FIRST_INEXACT, 2**64).any() or (values % 1 != 0).any():
        return
    problem = (
        f"column '{name}' holds whole numbers beyond 2**53 as floats, so pandas may have rounded them; "
        "read it with dtype='Int64'"
    )
    if is_key:
        raise ValueError(f"the key {problem}, since two keys may have become one")
    warnings.warn(problem, stacklevel=5)
