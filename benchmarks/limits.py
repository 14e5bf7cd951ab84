#!/usr/bin/env python3
"""Measure how time and memory grow: with the table, the batch, the partitions, the columns and the log.

    limits.py --bin PATH [--rows N] [--runs N] [CASE ...]

Each case gives a ratio to a smaller run or to delta-rs, taken in the same run.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import DeltaTable

from compare import ROWS_PER_FILE, WORKLOADS, Workload, base_table, measure, row_count, rows, write_batches
from rewrites import run_process


@dataclass(frozen=True)
class Setup:
    binary: str
    data: Path
    work: Path
    size: int
    runs: int


def median_run(setup: Setup, tool: str, base: Path, load: Workload, size: int) -> tuple[float, float]:
    write_batches(setup.work, load, size)
    return medians([measure(tool, setup.binary, base, setup.work, load, size) for _ in range(setup.runs)])


def ratio(small: tuple[float, float], large: tuple[float, float]) -> str:
    return (
        f"{small[0]:.3f}s {small[1]:.0f}MiB -> {large[0]:.3f}s {large[1]:.0f}MiB: "
        f"time x{large[0] / small[0]:.2f}, memory x{large[1] / small[1]:.2f}"
    )


def growing_table(setup: Setup, name: str) -> str:
    load = WORKLOADS[name]
    sizes = setup.size // 10, setup.size
    small, large = (median_run(setup, "insert-new", base_table(setup.data, load.table, n), load, n) for n in sizes)
    return ratio(small, large)


def growing_batch(setup: Setup) -> str:
    bulk = WORKLOADS["bulk"]
    base = base_table(setup.data, bulk.table, setup.size)
    tenth = replace(bulk, known=bulk.known // 10, new=bulk.new // 10)
    return ratio(*(median_run(setup, "insert-new", base, load, setup.size) for load in (tenth, bulk)))


def spill(setup: Setup, table: str, key: str, partitions: int = 0) -> str:
    """Creates a table from a batch of `--rows` rows, and replays it, under a 256 MiB limit."""
    batch, target = setup.work / "large.parquet", setup.work / "created"
    shutil.rmtree(target, ignore_errors=True)

    def chunk(start: int) -> pa.Table:
        ids = np.arange(start, min(start + ROWS_PER_FILE, setup.size))
        return rows(table, ids).append_column("part", pa.array(ids % max(partitions, 1)))

    with pq.ParquetWriter(batch, chunk(0).schema) as writer:
        for start in range(0, setup.size, ROWS_PER_FILE):
            writer.write_table(chunk(start), row_group_size=128 * 1024)
    clause = "PARTITIONED BY (part)" if partitions else ""
    sql = f"INSERT NEW INTO '{target}' KEYS ({key}) {clause} SELECT * FROM '{batch}'"
    figures = []
    for step in ("load", "replay"):
        command = ["/usr/bin/time", "-f", "%e %M", setup.binary, "--memory-limit", "256M", "-c", sql]
        done = subprocess.run(command, check=False, capture_output=True, text=True)
        if done.returncode or row_count(target) != setup.size:
            sys.exit(f"the {step} failed: {done.stderr[-500:]}")
        seconds, kib = done.stderr.split()[-2:]
        figures.append(f"{step} {seconds}s {int(kib) / 1024:.0f}MiB")
    return f"{', '.join(figures)}, {len(DeltaTable(target).file_uris())} files"


def long_log(setup: Setup, commits: int = 10_000, rows_each: int = 100) -> str:
    """One load into a table of many commits and files, with a checkpoint every hundred."""
    base, size = setup.data / f"long-log-{commits}", commits * rows_each
    if not base.exists():
        partial = base.with_suffix(".partial")
        shutil.rmtree(partial, ignore_errors=True)
        batch = setup.work / "all.parquet"
        pq.write_table(rows("ordered", np.arange(size)), batch, row_group_size=10_000)
        script = f"CREATE TABLE source AS SELECT * FROM '{batch}';" + "".join(
            f"INSERT NEW INTO '{partial}' KEYS (id) SELECT * FROM source WHERE id BETWEEN {i} AND {i + rows_each - 1};"
            for i in range(0, size, rows_each)
        )
        subprocess.run([setup.binary], input=script, text=True, check=True, stdout=subprocess.DEVNULL)
        partial.rename(base)
    load = Workload("ordered", ("id",), 500, 500)
    ours, append = (median_run(setup, tool, base, load, size) for tool in ("insert-new", "append"))
    return f"insert-new {ours[0]:.3f}s {ours[1]:.0f}MiB, append {append[0]:.3f}s: x{ours[0] / append[0]:.2f}"


def load_one(setup: Setup, table: Path, source: str, inserted: int) -> tuple[float, float]:
    sql = f"INSERT NEW INTO '{table}' KEYS (id) {source}"
    seconds, peak, output = run_process([setup.binary, "--format", "ndjson", "-c", sql])
    if json.loads(output)["inserted"] != inserted:
        sys.exit(f"a load of {inserted} new rows gave {output}")
    return seconds, peak


def medians(runs: list[tuple[float, float]]) -> tuple[float, float]:
    return statistics.median(seconds for seconds, _ in runs), max(mib for _, mib in runs)


def wide_rerun(setup: Setup, columns: int, size: int = 100) -> tuple[float, float]:
    batch, table = setup.work / f"{columns}.parquet", setup.work / f"wide-{columns}"
    pq.write_table(pa.table({f"c{n}" if n else "id": np.arange(size) for n in range(columns)}), batch)
    load_one(setup, table, f"SELECT * FROM '{batch}'", size)
    return medians([load_one(setup, table, f"SELECT * FROM '{batch}'", 0) for _ in range(setup.runs)])


def log_of(setup: Setup, commits: int) -> Path:
    """A table without a checkpoint, whose next commit is due one. Each commit copies the first, with other keys.

    The copies name files that do not exist, which a load of higher keys never opens.
    """
    table = setup.work / f"log-{commits}"
    pq.write_table(rows("ordered", np.arange(100)), setup.work / "first.parquet")
    load_one(setup, table, f"SELECT * FROM '{setup.work}/first.parquet'", 100)
    actions = [json.loads(line) for line in (table / f"_delta_log/{0:020}.json").read_text().splitlines()]
    info, add = (next(action[kind] for action in actions if kind in action) for kind in ("commitInfo", "add"))
    stats = json.loads(add["stats"])
    for version in range(1, commits):
        stats["minValues"]["id"], stats["maxValues"]["id"] = version * 100, version * 100 + 99
        copy = add | {"path": add["path"].replace("00000", f"{version:06}", 1), "stats": json.dumps(stats)}
        entry = f"{json.dumps({'commitInfo': info})}\n{json.dumps({'add': copy})}\n"
        (table / f"_delta_log/{version:020}.json").write_text(entry)
    return table


def growing_log(setup: Setup) -> str:
    """The load that writes the first checkpoint, and the small loads after it, each in a new process."""
    first, later = [], []
    for commits in (10_000, 100_000):
        table = log_of(setup, commits)
        loads = [load_one(setup, table, f"SELECT {10**12 + run} AS id", 1) for run in range(1 + setup.runs)]
        if not (table / f"_delta_log/{commits:020}.checkpoint.parquet").exists():
            sys.exit("no checkpoint was written")
        first.append(loads[0])
        later.append(medians(loads[1:]))
    return f"checkpoint {ratio(*first)}; later loads {ratio(*later)}"


CASES: dict[str, Callable[[Setup], str]] = {
    "table-ordered": lambda setup: growing_table(setup, "ordered"),
    "table-uuid": lambda setup: growing_table(setup, "uuid"),
    "batch": growing_batch,
    "spill-ordered": lambda setup: spill(setup, "ordered", "id"),
    "spill-uuid": lambda setup: spill(setup, "random", "uid"),
    "spill-partitions": lambda setup: spill(setup, "ordered", "id", partitions=2_000),
    "columns": lambda setup: ratio(wide_rerun(setup, 1_000), wide_rerun(setup, 4_000)),
    "long-log": long_log,
    "growing-log": growing_log,
}


def run_cases(cases: dict[str, Callable[[Setup], str]], description: str | None) -> None:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", default=list(cases), help=", ".join(cases))
    parser.add_argument("--bin", required=True, help="a release build of insert-new")
    parser.add_argument("--rows", type=int, default=20_000_000, help="rows in the larger table and the spilled batch")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--data", type=Path, default=Path(tempfile.gettempdir()) / "insert-new-bench")
    args = parser.parse_args()
    args.data.mkdir(parents=True, exist_ok=True)
    for name in args.cases:
        with tempfile.TemporaryDirectory(dir=args.data) as work:
            setup = Setup(args.bin, args.data, Path(work), args.rows, args.runs)
            print(f"{name:17} {cases[name](setup)}", flush=True)


if __name__ == "__main__":
    run_cases(CASES, __doc__)
