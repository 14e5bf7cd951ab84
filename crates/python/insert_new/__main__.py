"""The `insert-new` command, run from the library that the package already holds."""

import signal
import sys

from ._native import run_command


def main() -> int:
    # The command handles Ctrl-C itself. Python's handler would raise KeyboardInterrupt once it had ended.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return run_command(["insert-new", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
