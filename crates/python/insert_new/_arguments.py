"""Turns the arguments of a call into the text that the engine takes."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol, TypedDict

from ._frames import is_a
from ._native import OPTIONS

Names = str | Sequence[str]
Location = str | os.PathLike[str]


class DeltaTable(Protocol):
    """A `deltalake.DeltaTable`."""

    @property
    def table_uri(self) -> str: ...

    def update_incremental(self) -> None: ...


class Options(TypedDict, total=False):
    """The policy options, as keywords of `insert`. The first value of each is its default."""

    duplicates: Literal["preserve", "distinct", "reject", "first", "last", "any"]
    """What happens to a new key that repeats within the batch. `first` and `last` follow `sequence_by`."""
    conflicts: Literal["skip", "reject", "quarantine"]
    """What happens to a row whose key is stored with other values."""
    ignore_columns: Names
    """Columns to leave out when rows are compared, such as a load time."""
    null_keys: Literal["match", "reject"]
    """Whether a key may hold NULL."""
    invalid_rows: Literal["reject", "quarantine"]
    """What happens to a row that does not fit the table."""
    invalid_files: Literal["reject", "quarantine"]
    """What happens to a source file that cannot be read. A frame has none."""
    max_invalid_rows: int | str
    """Fails a load that would set aside more rows than this count, or this share, such as `"1%"`."""
    quarantine_table: Location
    """Where rows that are set aside go."""
    schema_evolution: Literal["create_only", "reject", "additive"]
    """Whether the load may create the table or add columns to it."""
    concurrency: Literal["retry", "reject"]
    """What happens when another writer commits first."""
    empty_source: Literal["allow", "reject"]
    """What happens when the frame has no rows."""
    dry_run: bool
    """Gives the counts and writes nothing."""
    user_metadata: str
    """A label for the commit."""


@dataclass(frozen=True)
class Clauses:
    target: str
    keys: list[str]
    partitioned_by: list[str] | None
    sequence_by: list[str]
    options: dict[str, str]
    storage_options: dict[str, str]


def names(argument: str, value: Iterable[str] | None) -> list[str]:
    """One name, or several."""
    if value is None:
        return []
    listed = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if not all(isinstance(name, str) for name in listed):
        raise TypeError(f"{argument} must be a str or a list of str, not {value!r}")
    return listed


def location(argument: str, value: object) -> str:
    """Text may be a table's name, but a `Path` is always a path."""
    if isinstance(value, str):
        return value
    if isinstance(value, os.PathLike):
        path = os.fsdecode(value)
        return path if os.path.dirname(path) else os.path.join(os.curdir, path)
    raise TypeError(f"{argument} must be a path, a URL or a table's name, not a {type(value).__name__}")


def target_and_store(target: Any, storage_options: Mapping[str, object] | None) -> tuple[str, dict[str, str]]:
    if not is_a(target, "deltalake", "DeltaTable"):
        return location("target", target), settings(storage_options)
    # deltalake has no public way to these, and ignores them for a local table.
    own = None if target.table_uri.startswith("file:") else target._storage_options
    return target.table_uri, settings(own) | settings(storage_options)


def settings(values: Mapping[str, object] | None) -> dict[str, str]:
    return {name: _text(value) for name, value in (values or {}).items() if value is not None}


def policy(options: Mapping[str, Any]) -> dict[str, str]:
    for name in options:
        if name not in OPTIONS:
            raise TypeError(f"there is no option '{name}'; the options are {', '.join(OPTIONS)}")
    given = {name: value for name, value in options.items() if value is not None}
    if "ignore_columns" in given:
        given["ignore_columns"] = ",".join(names("ignore_columns", given["ignore_columns"]))
    if "quarantine_table" in given:
        given["quarantine_table"] = location("quarantine_table", given["quarantine_table"])
    return settings(given)


def parameters(params: Mapping[str, object] | Sequence[object] | None) -> dict[str, object] | list[object]:
    def plain(value: object) -> object:
        return location("a parameter", value) if isinstance(value, os.PathLike) else value

    if params is None:
        return {}
    if isinstance(params, Mapping):
        return {name: plain(params[name]) for name in names("the names in params", list(params))}
    if isinstance(params, list | tuple):
        return [plain(value) for value in params]
    raise TypeError(f"params must be a dict for $name, or a list for $1, $2, ..., not a {type(params).__name__}")


def _text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
