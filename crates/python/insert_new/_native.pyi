from typing import Any

from ._arguments import Clauses
from ._frames import Frame

VERSION: str
OPTIONS: list[str]

def run_command(words: list[str]) -> int: ...
def column_of(name: str, values: list[object]) -> object: ...

class Runtime:
    def stop(self) -> bool: ...

class Rows:
    def __len__(self) -> int: ...
    def names(self) -> list[str]: ...
    def schema_capsule(self) -> object: ...
    def stream_capsule(self) -> object: ...
    def dicts(self) -> list[dict[str, Any]]: ...
    def cells(self, limit: int) -> list[list[str]]: ...

class Ending:
    rows: Rows | None
    report: str
    stream_error: BaseException | None
    interruption: BaseException | None

class Session:
    def __init__(
        self,
        warehouse: str | None,
        memory_limit: str | None,
        allow_destructive: list[str],
        storage_options: dict[str, str],
    ) -> None: ...
    def sql(
        self, runtime: Runtime, text: str, params: dict[str, object] | list[object], tables: dict[str, Frame]
    ) -> Ending: ...
    def insert(self, runtime: Runtime, frame: Frame, clauses: Clauses) -> Ending: ...
