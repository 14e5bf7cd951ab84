"""The process's one runtime. It starts with the first session, and stops before a fork.

A forked child has none of its parent's threads, but would have every lock that they held.
"""

import atexit
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from ._errors import error_of
from ._native import Runtime

# How long a fork waits for the statements of other threads.
FORK_PATIENCE_SECONDS = 5.0


class _State:
    def __init__(self) -> None:
        self.runtime: Runtime | None = None
        # Held from before a fork until after it, so that no statement starts in between.
        self.lock = threading.RLock()
        # The thread of each running statement.
        self.running: list[int] = []
        self.has_stuck_threads = False
        self.is_usable = True

    def stop_if_idle(self) -> None:
        with self.lock:
            if self.runtime is not None and not self.running and self.is_usable:
                runtime, self.runtime = self.runtime, None
                self.has_stuck_threads |= not runtime.stop()

    def before_fork(self) -> None:
        self.lock.acquire()
        deadline = time.monotonic() + FORK_PATIENCE_SECONDS
        while self.running and threading.get_ident() not in self.running and time.monotonic() < deadline:
            time.sleep(0.01)
        self.stop_if_idle()

    def in_parent(self) -> None:
        self.lock.release()

    def in_child(self) -> None:
        self.lock = threading.RLock()
        self.running = []
        self.is_usable &= self.runtime is None and not self.has_stuck_threads


_state = _State()
atexit.register(_state.stop_if_idle)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_state.before_fork, after_in_parent=_state.in_parent, after_in_child=_state.in_child)


@contextmanager
def running() -> Iterator[Runtime]:
    """Keeps the runtime going for one use of the engine."""
    thread = threading.get_ident()
    with _state.lock:
        if not _state.is_usable:
            message = (
                "this process was forked while a statement ran in its parent, so it cannot run one; "
                "fork between statements, or use multiprocessing.get_context('spawn')"
            )
            raise error_of({"code": "forked", "message": message, "retryable": False})
        runtime = _state.runtime = _state.runtime or Runtime()
        threads = _state.running
        threads.append(thread)
    try:
        yield runtime
    finally:
        threads.remove(thread)
