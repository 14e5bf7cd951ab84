#!/usr/bin/env python3
"""Count a small load's requests to S3, and time writers that race.

    writers.py --bin PATH [--seconds N] [--show] [round-trips] [racing-s3] [racing-disk]

round-trips: a new process loads 100 rows into a table of 10 files, and another loads them again.
Their keys are scattered, so every file is read.

racing-s3, racing-disk: 16 processes, and on a disk also 64, each load 100 new rows a statement.

S3 has 30 ms of delay, and needs scripts/test-stores.sh. Every result is checked.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

from slow_s3 import slow_s3

ROWS = 100


def load(table: str, first: int, step: int = 1) -> str:
    keys = f"range({first}, {first + ROWS * step}, {step})"
    return f"INSERT NEW INTO '{table}' KEYS (id) SELECT value AS id, 'note' AS note FROM {keys};"


def run(binary: str, sql: str) -> list[dict[str, int]]:
    output = subprocess.check_output([binary, "--format", "ndjson", "-c", sql], stderr=subprocess.DEVNULL)
    return [json.loads(line) for line in output.splitlines()]


def round_trips(args: argparse.Namespace) -> None:
    with slow_s3() as store:
        run(args.bin, "".join(load(store.folder, file, step=11) for file in range(10)))
        for name, inserted in (("load", ROWS), ("rerun", 0)):
            start = time.monotonic()
            [counts] = run(args.bin, load(store.folder, 10, step=11))
            seconds = time.monotonic() - start
            if counts["inserted"] != inserted:
                sys.exit(f"the {name} gave {counts}")
            requests = store.requests(start)
            print(f"{name:6} {len(requests)} requests, {store.round_trips(start)} in sequence, {seconds:.2f}s")
            for sent, line in requests * args.show:
                print(f"  {(sent - start) * 1000:4.0f}ms {line}")


def race(args: argparse.Namespace, table: str, writers: int) -> tuple[int, float]:
    """The commits, and the seconds that they took."""
    run(args.bin, load(table, -ROWS))
    start = time.monotonic()

    def write(writer: int) -> int:
        command = [args.bin, "--format", "ndjson"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
            assert process.stdin and process.stdout
            commits = 0
            while time.monotonic() < start + args.seconds:
                print(load(table, (commits * writers + writer) * ROWS), file=process.stdin, flush=True)
                commits += json.loads(process.stdout.readline())["inserted"] // ROWS
        return commits

    with ThreadPoolExecutor(writers) as pool:
        commits = sum(pool.map(write, range(writers)))
    seconds = time.monotonic() - start
    [stored] = run(args.bin, f"SELECT count(*) AS n, count(DISTINCT id) AS keys FROM '{table}'")
    if list(stored.values()) != [(commits + 1) * ROWS] * 2:
        sys.exit(f"{commits} commits left {stored}")
    return commits, seconds


def racing_s3(args: argparse.Namespace) -> None:
    with slow_s3() as store:
        start = time.monotonic()
        commits, seconds = race(args, store.folder, 16)
        # Without the final check's reads of data files.
        requests = [line for sent, line in store.requests(start) if sent < start + seconds]
        print(f"16 writers {commits / seconds:.1f} commits/s, {len(requests) / commits:.0f} requests each")


def racing_disk(args: argparse.Namespace) -> None:
    rates = {}
    for writers in (16, 64):
        with tempfile.TemporaryDirectory() as folder:
            commits, seconds = race(args, f"{folder}/table", writers)
        rates[writers] = commits / seconds
    print(f"16 writers {rates[16]:.0f} commits/s, 64 writers {rates[64]:.0f}: x{rates[64] / rates[16]:.2f}")


CASES = {"round-trips": round_trips, "racing-s3": racing_s3, "racing-disk": racing_disk}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--bin", required=True, help="a release build of insert-new")
    parser.add_argument("--seconds", type=float, default=20, help="for which the writers start statements")
    parser.add_argument("--show", action="store_true", help="list the requests of round-trips")
    args = parser.parse_args()
    for case in args.cases:
        CASES[case](args)


if __name__ == "__main__":
    main()
