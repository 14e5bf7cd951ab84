"""Load facts into Delta Lake, each key once.

>>> import insert_new
>>> insert_new.insert("./events", [{"id": 1, "kind": "click"}], keys=["id"]).inserted
1

The first write of a key wins, a rerun adds nothing, and writers that race all succeed.
"""

from ._arguments import Options
from ._errors import (
    AfterCommitError,
    ConcurrencyError,
    Error,
    Interrupted,
    InvalidFileError,
    OutcomeUnknownError,
    OutOfResourcesError,
    RejectedError,
    StatementError,
    StorageError,
    TableError,
)
from ._native import VERSION
from ._results import Outcome, Result
from ._session import Session, connect, insert

__version__: str = VERSION

__all__ = [
    "AfterCommitError",
    "ConcurrencyError",
    "Error",
    "Interrupted",
    "InvalidFileError",
    "Options",
    "OutOfResourcesError",
    "Outcome",
    "OutcomeUnknownError",
    "RejectedError",
    "Result",
    "Session",
    "StatementError",
    "StorageError",
    "TableError",
    "connect",
    "insert",
]
