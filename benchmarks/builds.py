#!/usr/bin/env python3
"""Time another build of `insert-new` beside a first one, to weigh a compiler setting or a change.

    builds.py --bin PATH --other PATH [--rows N] [--runs N] [CASE ...]

The cases are start-up, the mixed file of read_csv.py, and the workloads of compare.py, with the checks of
those scripts. The builds take turns to run first. Compare a build with a copy of it to see the noise.
"""

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import compare
import read_csv


def start_up(binary: str) -> float:
    start = time.perf_counter()
    subprocess.run([binary, "-c", "SELECT 1"], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def drop_from_page_cache(binary: str) -> None:
    """Two copies of one build can differ by a third in start-up, by how each came to be cached."""
    os.sync()
    with open(binary, "rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def prepare(case: str, data: Path, work: Path, size: int) -> Callable[[str], float]:
    """Writes the case's input, and returns a function that times one run of a build."""
    if case == "start-up":
        return start_up
    if case == "csv":
        path = read_csv.write_file(work, "mixed", read_csv.ROWS)
        return lambda binary: read_csv.measure(binary, path, runs=1)[0]
    load = compare.WORKLOADS[case]
    base = compare.base_table(data, load.table, size)
    compare.write_batches(work, load, size)
    return lambda binary: compare.measure("insert-new", binary, base, work, load, size)[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    cases = ["start-up", "ordered", "replay", "composite", "uuid", "bulk", "csv"]
    parser.add_argument("cases", nargs="*", default=cases, help=", ".join(["start-up", "csv", *compare.WORKLOADS]))
    parser.add_argument("--bin", required=True, help="a release build of insert-new")
    parser.add_argument("--other", required=True, help="the build to compare with it")
    parser.add_argument("--rows", type=int, default=20_000_000, help="rows in the table")
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--data", type=Path, default=Path(tempfile.gettempdir()) / "insert-new-bench")
    args = parser.parse_args()
    args.data.mkdir(parents=True, exist_ok=True)
    for case in args.cases:
        first: list[float] = []
        other: list[float] = []
        turns = [(args.bin, first), (args.other, other)]
        with tempfile.TemporaryDirectory(dir=args.data) as folder:
            measure = prepare(case, args.data, Path(folder), args.rows)
            for binary, _ in turns:
                drop_from_page_cache(binary)
                measure(binary)
            for _ in range(args.runs):
                for binary, seconds in turns:
                    seconds.append(measure(binary))
                turns.reverse()
        before, after = statistics.median(first), statistics.median(other)
        print(f"{case:15} first {before:.4f}s  other {after:.4f}s  x{after / before:.2f}", flush=True)


if __name__ == "__main__":
    main()
