"""Polars frames as Arrow data."""

from collections.abc import Iterator
from typing import Any

import polars


def part_of(data: polars.DataFrame) -> object:
    has_null = False
    for name, dtype in data.schema.items():
        for leaf in _leaves(dtype):
            # An Object would arrive as its address in memory.
            if str(leaf) in ("Object", "Int128", "UInt128"):
                raise TypeError(f"column '{name}' holds {leaf}, which a table cannot; make it a String or a Decimal")
            has_null |= leaf == polars.Null
    # Polars's C interface gives the type Null a buffer, which arrow-rs refuses. Its IPC does not.
    return data.write_ipc_stream(None).getvalue() if has_null else data


def parts_of(lazy: polars.LazyFrame) -> Iterator[object]:
    """A generator, so that the query starts only if the statement reads it."""
    yield from map(part_of, lazy.collect_batches())


def _leaves(dtype: Any) -> Iterator[object]:
    if isinstance(dtype, polars.Struct):
        for field in dtype.fields:
            yield from _leaves(field.dtype)
    elif isinstance(dtype, polars.List | polars.Array):
        yield from _leaves(dtype.inner)
    else:
        yield dtype
