"""What statements give."""

from __future__ import annotations

import html
import unicodedata
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ._native import Rows

if TYPE_CHECKING:
    import pandas
    import polars
    import pyarrow

_SHOWN_ROWS = 20
_SHOWN_CHARACTERS = 80


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """What an `INSERT NEW` did. `inserted + skipped + quarantined` is the number of rows that it was given."""

    inserted: int
    """Rows added."""
    skipped: int
    """Rows whose key was present, and repeats that the policy dropped."""
    quarantined: int
    """Rows set aside in the quarantine table."""
    duplicates: int
    """Rows with a new key, beyond the first for that key, whether inserted or dropped."""
    duplicates_inserted: int
    """Those of `duplicates` that were inserted."""
    version: int | None
    """The version committed or, without a commit, last checked. `None` if the table does not exist."""
    committed: bool
    """Whether the statement made a commit."""
    created: bool
    """Whether that commit created the table."""
    table: str
    """The table's path or URL."""
    keys: tuple[str, ...]
    """The key columns, as the table spells them."""
    index_would_help: bool
    """Whether the load read most of the table's keys for a much smaller batch, which `CREATE INDEX` would avoid."""
    warnings: tuple[str, ...]
    """Things that went wrong without harming the load, such as a failed checkpoint."""


class Result:
    """The rows of a statement, held in memory. Any library that takes Arrow's C stream can read them, again and again.

    Attributes:
        outcome: What an `INSERT NEW` did. `None` for any other statement.
        committed: Whether the statement made a commit to a Delta table.
        version: The version that a write committed or last read. `None` for any other statement.
    """

    def __init__(self, rows: Rows, outcome: Outcome | None, committed: bool, version: int | None) -> None:
        self._rows = rows
        self.outcome = outcome
        self.committed = committed
        self.version = version

    @property
    def columns(self) -> list[str]:
        """The names of the columns."""
        return self._rows.names()

    def __len__(self) -> int:
        return len(self._rows)

    def __arrow_c_schema__(self) -> object:
        return self._rows.schema_capsule()

    def __arrow_c_stream__(self, requested_schema: object | None = None) -> object:
        # The protocol lets a producer keep its own types. The consumer then casts by its own rules.
        return self._rows.stream_capsule()

    def to_pylist(self) -> list[dict[str, Any]]:
        """A dict for each row. This needs no other library. Times have microseconds, and those with a zone are in UTC."""
        return self._rows.dicts()

    def to_arrow(self) -> pyarrow.Table:
        """A pyarrow Table that shares the rows' memory."""
        import pyarrow

        return pyarrow.table(self)

    def to_polars(self) -> polars.DataFrame:
        """A Polars DataFrame."""
        import polars

        return polars.DataFrame(self)

    def to_pandas(self) -> pandas.DataFrame:
        """A pandas DataFrame, by way of pyarrow. Integers get nullable types, so a NULL does not make them floats."""
        import pandas
        import pyarrow

        def dtype(of: pyarrow.DataType) -> object:
            if not pyarrow.types.is_integer(of):
                return None
            sign = "U" if pyarrow.types.is_unsigned_integer(of) else ""
            return pandas.api.types.pandas_dtype(f"{sign}Int{of.bit_width}")

        return self.to_arrow().to_pandas(types_mapper=dtype)

    def __repr__(self) -> str:
        lines = self._shown()
        widths = [max(map(_width, column)) for column in zip(*lines, strict=True)]
        padded = ([cell + " " * (to - _width(cell)) for cell, to in zip(line, widths, strict=True)] for line in lines)
        return "\n".join([*(" | ".join(line).rstrip() for line in padded if line), self._footer()])

    def _repr_html_(self) -> str:
        def row(tag: str, cells: list[str]) -> str:
            return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>"

        header, *rows = self._shown()
        body = "".join(row("td", cells) for cells in rows)
        # The classes keep a notebook from reading text between two $ as a formula.
        return (
            f'<table class="tex2jax_ignore mathjax_ignore"><thead>{row("th", header)}</thead>'
            f"<tbody>{body}</tbody></table><p>{self._footer()}</p>"
        )

    def _shown(self) -> list[list[str]]:
        return [[_printable(cell) for cell in line] for line in [self.columns, *self._rows.cells(_SHOWN_ROWS)]]

    def _footer(self) -> str:
        cut = f"the first {_SHOWN_ROWS} of " if len(self) > _SHOWN_ROWS else ""
        return f"({cut}{len(self):,} row{'' if len(self) == 1 else 's'})"


def _printable(cell: str) -> str:
    short = cell if len(cell) <= _SHOWN_CHARACTERS else cell[: _SHOWN_CHARACTERS - 1] + "…"
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in short)


def _width(cell: str) -> int:
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in cell)
