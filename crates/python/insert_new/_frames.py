"""Tells the kinds of frame apart. No library is imported for that: its frames exist only once it has been."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ._results import Result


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
        from ._pandas import table_of

        return Frame(table_of(data, keys))
    if is_a(data, "polars", "DataFrame", "LazyFrame"):
        from ._polars import part_of, parts_of

        if is_a(data, "polars", "DataFrame"):
            return Frame(part_of(data))
        return Frame(part_of(data.clear().collect()), parts_of(data), is_stream=True)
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
