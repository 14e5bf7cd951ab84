#!/usr/bin/env python3
"""Time a landing folder with a long past, and a loader that runs for many rounds.

    continuous.py --bin PATH [--files N] [--rounds N] [folder] [rounds]

folder: a new process loads 10 new files beside N loaded ones. Its peers are one listing of that
folder by `find`, and the same load from a folder that has only those 10.

rounds: one process with --every loads a pipe, 100 rows a round and half of them new, with upkeep
allowed. Later rounds are compared with the first. Every result is checked.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from rewrites import run_process

NEW_FILES = 10
RUNS = 5
ROUND_ROWS = 100
STRETCHES = 5


def create(binary: str, table: Path, properties: str = "") -> None:
    run_process([binary, "-c", f"CREATE TABLE '{table}' (id BIGINT PRIMARY KEY, note STRING) USING DELTA {properties}"])


def land(folder: Path, ids: range) -> None:
    folder.mkdir(exist_ok=True)
    for number in ids:
        (folder / f"{number:09}.csv").write_text(f"id,note\n{number},note {number}\n")


def load(binary: str, work: Path, name: str, expected: int) -> tuple[float, float]:
    sql = f"INSERT NEW INTO '{work}/{name}-table' SELECT * FROM new_files('{work}/{name}/')"
    seconds, peak, output = run_process([binary, "--format", "ndjson", "-c", sql])
    if (json.loads(output)["inserted"], json.loads(output)["skipped"]) != (expected, 0):
        sys.exit(f"a load of {expected} files gave {output}")
    return seconds, peak


def folder(binary: str, work: Path, files: int) -> None:
    for name in ("old", "young"):
        create(binary, work / f"{name}-table")
    land(work / "old", range(files))
    first, first_peak = load(binary, work, "old", files)
    runs = []
    for run in range(RUNS):
        for name in ("old", "young"):
            land(work / name, range(files + run * NEW_FILES, files + (run + 1) * NEW_FILES))
        listing = run_process(["find", str(work / "old"), "-printf", "%s %T@\n"])[0]
        runs.append((*load(binary, work, "old", NEW_FILES), load(binary, work, "young", NEW_FILES)[0], listing))
    seconds, peak, alone, listing = (statistics.median(column) for column in zip(*runs, strict=True))
    print(f"first load {first:.1f}s {first_peak:.0f}MiB")
    print(
        f"next {seconds:.3f}s {peak:.0f}MiB  alone {alone:.3f}s  find {listing:.3f}s  ratio {seconds / (alone + listing):.2f}"
    )


def resident_mib(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().split("VmRSS:")[1].split()[0]) / 1024


def rounds(binary: str, work: Path, count: int) -> None:
    table = work / "table"
    # Retentions this short make a run of minutes reach the state that a real table has after a month.
    brief = ", ".join(f"'delta.{name}RetentionDuration' = '10 seconds'" for name in ("log", "deletedFile"))
    create(binary, table, f"TBLPROPERTIES ('delta.autoOptimize.autoCompact' = 'true', {brief})")
    flags = ["--allow-destructive=compaction,vacuum", "--format", "ndjson", "--every", "1ms"]
    command = [binary, *flags, "-c", f"INSERT NEW INTO '{table}' SELECT * FROM '-'"]
    new = ROUND_ROWS // 2
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdin and process.stdout
        times: list[float] = []
        first = 0.0
        for number in range(count):
            ids = range(max(0, number - 1) * new, (number + 1) * new)
            start = time.perf_counter()
            process.stdin.write("".join(f'{{"id":{i},"note":"note {i}"}}\n' for i in ids))
            process.stdin.flush()
            inserted = 0
            while inserted < new:
                inserted += json.loads(process.stdout.readline())["inserted"]
            times.append(time.perf_counter() - start)
            if len(times) == count // STRETCHES:
                mean = statistics.mean(times)
                first = first or mean
                print(
                    f"to {number + 1:6}  median {statistics.median(times) * 1000:.1f}ms  mean {mean * 1000:.1f}ms"
                    f"  ratio {mean / first:.2f}  {resident_mib(process.pid):.0f}MiB"
                    f"  {len(list(table.glob('_delta_log/*')))} log files",
                    flush=True,
                )
                times.clear()
    check = (
        f"SELECT count(*), count(DISTINCT id), (SELECT \"numFiles\" FROM (DESCRIBE DETAIL '{table}')) FROM '{table}'"
    )
    rows, keys, files = map(int, run_process([binary, "--format", "csv", "-c", check])[2].split()[-1].split(","))
    if process.returncode or rows != count * new or keys != rows:
        sys.exit(f"the loader ended with {process.returncode}, and left {rows} rows with {keys} keys")
    print(f"{files} data files")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", default=["folder", "rounds"])
    parser.add_argument("--bin", required=True, help="a release build of insert-new")
    parser.add_argument("--files", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=10_000)
    args = parser.parse_args()
    for case in args.cases:
        measure, size = {"folder": (folder, args.files), "rounds": (rounds, args.rounds)}[case]
        with tempfile.TemporaryDirectory() as work:
            measure(args.bin, Path(work), size)


if __name__ == "__main__":
    main()
