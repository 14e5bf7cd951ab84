"""Sessions, and the two ways to run a statement: `insert` and `sql`."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Literal, cast, get_args

from . import _arguments as arguments
from . import _native
from ._arguments import Clauses, DeltaTable, Location, Names, Options
from ._endings import logger, result_of
from ._frames import frame_of
from ._results import Outcome, Result
from ._runtime import running

if sys.version_info >= (3, 11):
    from typing import Self, Unpack
elif TYPE_CHECKING:
    from typing_extensions import Self, Unpack

Destructive = Literal["rows", "compaction", "vacuum"]


class Session:
    """Runs statements, and keeps its settings, tables and snapshots between them. Threads may share one.

    Make one with `connect`.
    """

    def __init__(self, native: _native.Session) -> None:
        self._native: _native.Session | None = native

    def insert(
        self,
        target: Location | DeltaTable,
        frame: object,
        keys: Names | None = None,
        *,
        partitioned_by: Names | None = None,
        sequence_by: Names | None = None,
        storage_options: Mapping[str, object] | None = None,
        **options: Unpack[Options],
    ) -> Outcome:
        """Like `insert_new.insert`, with this session's warehouse, limits and approvals."""
        place, store = arguments.target_and_store(target, storage_options)
        clauses = Clauses(
            target=place,
            keys=arguments.names("keys", keys),
            partitioned_by=None if partitioned_by is None else arguments.names("partitioned_by", partitioned_by),
            sequence_by=arguments.names("sequence_by", sequence_by),
            options=arguments.policy(options),
            storage_options=store,
        )
        rows = frame_of(frame, clauses.keys)
        with running() as runtime:
            ending = self._open().insert(runtime, rows, clauses)
        outcome = cast(Outcome, result_of(ending, takes_keywords=True).outcome)
        if outcome.committed and not isinstance(target, str | os.PathLike):
            _refresh(target)
        return outcome

    def sql(
        self,
        statement: str,
        params: Mapping[str, object] | Sequence[object] | None = None,
        tables: Mapping[str, object] | None = None,
    ) -> Result:
        """Runs one statement to its end, and gives all its rows.

        Args:
            statement: Any statement that the `insert-new` command takes.
            params: Values for `$name`, or a list of them for `$1`, `$2`, ... They never become SQL. Text can stand
                for a path.
            tables: Frames by name, for this statement alone. A view that it creates keeps them.

        Raises:
            Error: The statement failed.
            Interrupted: Ctrl-C stopped it.
        """
        if not isinstance(tables, Mapping | None):
            raise TypeError(f"tables must be a dict of frames by name, not a {type(tables).__name__}")
        frames = {name: frame_of(frame) for name, frame in (tables or {}).items()}
        values = arguments.parameters(params)
        with running() as runtime:
            ending = self._open().sql(runtime, statement, values, frames)
        return result_of(ending)

    def close(self) -> None:
        """Frees what the session holds, once its running statements have ended."""
        self._native = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _open(self) -> _native.Session:
        if (native := self._native) is None:
            raise ValueError("the session is closed; call connect() for a new one")
        return native


def connect(
    warehouse: Location | None = None,
    *,
    memory_limit: int | str | None = None,
    allow_destructive: bool | Destructive | Iterable[Destructive] = False,
    storage_options: Mapping[str, object] | None = None,
) -> Session:
    """Opens a session like that of the `insert-new` command.

    Args:
        warehouse: The folder or URL in which a table's name is looked up.
        memory_limit: Bytes, or a size such as `"2G"`. Beyond it, statements spill to disk. The sessions without a
            limit share 60% of the machine's memory.
        allow_destructive: The kinds of statement that may change or remove stored data, or `True` for all.
        storage_options: How to connect to object stores, spelt as in deltalake.
    """
    folder = None if warehouse is None else arguments.location("warehouse", warehouse)
    if folder and "://" not in folder:
        folder = os.path.abspath(os.path.expanduser(folder))
    if isinstance(allow_destructive, bool):
        allowed = list(get_args(Destructive)) if allow_destructive else []
    else:
        allowed = arguments.names("allow_destructive", allow_destructive)
    limit = None if memory_limit is None else str(memory_limit)
    # Building a session takes locks too, so a fork must wait for it.
    with running():
        return Session(_native.Session(folder, limit, allowed, arguments.settings(storage_options)))


def insert(
    target: Location | DeltaTable,
    frame: object,
    keys: Names | None = None,
    *,
    partitioned_by: Names | None = None,
    sequence_by: Names | None = None,
    storage_options: Mapping[str, object] | None = None,
    **options: Unpack[Options],
) -> Outcome:
    """Adds the rows of `frame` whose key the Delta table lacks, in one commit. A missing table is created.

    Each call reads the table's log anew. For many small loads, `connect` once and use `Session.insert`.

    Args:
        target: A path, a URL or a `deltalake.DeltaTable`. `Session.insert` also takes a table's name.
        frame: A table of pyarrow, Polars, pandas or DuckDB, anything else with Arrow's C stream or array interface,
            a Polars LazyFrame, or a list of dicts. Its columns are matched by name.
        keys: The columns that identify a row. Required, unless the table has a primary key.
        partitioned_by: The partition columns of a new table. An existing one must agree.
        sequence_by: The columns that order a repeated key's rows, for `duplicates="first"` or `"last"`.
        storage_options: How to connect to the target's store, spelt as in deltalake.
        **options: The policy: `duplicates`, `conflicts`, `ignore_columns`, `null_keys`, `invalid_rows`,
            `invalid_files`, `max_invalid_rows`, `quarantine_table`, `schema_evolution`, `concurrency`,
            `empty_source`, `dry_run` and `user_metadata`. `Options` describes each.

    Raises:
        Error: The load failed.
        Interrupted: Ctrl-C stopped it.
    """
    with connect() as session:
        return session.insert(
            target,
            frame,
            keys,
            partitioned_by=partitioned_by,
            sequence_by=sequence_by,
            storage_options=storage_options,
            **options,
        )


def _refresh(table: DeltaTable) -> None:
    """Brings the object up to date, as deltalake's own writes do. The load has succeeded whatever happens here."""
    try:
        table.update_incremental()
    except Exception as error:  # noqa: BLE001
        logger.warning("The rows are committed, but the DeltaTable was not updated: %s", error, extra={"code": "stale"})
