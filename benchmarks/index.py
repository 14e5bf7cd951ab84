#!/usr/bin/env python3
"""Measure the key index against going without: its cost to build, and how loads fare with it.

    index.py --bin PATH [--rows N] [--runs N] [CASE ...]

Each case gives a ratio of two medians, whose runs alternate. Upkeep is part of every timed load.
The case s3 needs scripts/test-stores.sh.
For the index beside other tools, give compare.py --prepare "CREATE INDEX ON '{table}' ({keys})".
"""

import json
import os
import shutil
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from deltalake import DeltaTable

from compare import WORKLOADS, Workload, base_table, measure, peer_append, row_count, rows, write_batches
from limits import Setup, run_cases
from rewrites import run_process
from slow_s3 import slow_s3

Run = Callable[[], float]


def create_index(setup: Setup, base: Path, name: str, *flags: str) -> tuple[Path, dict[str, float]]:
    """An indexed copy of `base`, and the statement's result with its seconds and peak MiB."""
    table = setup.work / name
    shutil.rmtree(table, ignore_errors=True)
    shutil.copytree(base, table, copy_function=os.link)
    command = [setup.binary, *flags, "--format", "ndjson", "-c", f"CREATE INDEX ON '{table}' (uid)"]
    os.sync()
    seconds, peak, output = run_process(command)
    status = json.loads(output)
    if status["rows_covered"] != row_count(table):
        raise SystemExit(f"the index is incomplete: {status}")
    return table, status | {"seconds": seconds, "mib": peak}


def loading(setup: Setup, table: Path, load: Workload) -> Run:
    size = row_count(table)

    def run() -> float:
        write_batches(setup.work, load, size)
        return measure("insert-new", setup.binary, table, setup.work, load, size)[0]

    return run


def ratio(setup: Setup, reference: Run, subject: Run) -> str:
    pairs = [(reference(), subject()) for _ in range(setup.runs)]
    before, after = (statistics.median(side) for side in zip(*pairs, strict=True))
    return f"{before:.3f}s -> {after:.3f}s: x{after / before:.2f}"


def build(setup: Setup, *flags: str) -> str:
    """From the cheapest unindexed load to CREATE INDEX."""
    base, built = base_table(setup.data, "random", setup.size), []

    def create() -> float:
        built.append(create_index(setup, base, "indexed", *flags)[1])
        return built[-1]["seconds"]

    times = ratio(setup, loading(setup, base, WORKLOADS["uuid-small"]), create)
    peak, last = max(status["mib"] for status in built), built[-1]
    return f"{times}, {peak:.0f}MiB, {last['bytes'] / setup.size:.2f} bytes a row in {last['pieces']} pieces"


def with_and_without(setup: Setup, load: Workload) -> str:
    base = base_table(setup.data, load.table, setup.size)
    return ratio(setup, loading(setup, base, load), loading(setup, create_index(setup, base, "indexed")[0], load))


def larger_table(setup: Setup) -> str:
    """From a tenth of the rows to all of them, both indexed."""
    sizes = setup.size // 10, setup.size
    tables = [create_index(setup, base_table(setup.data, "random", size), str(size))[0] for size in sizes]
    return ratio(setup, *(loading(setup, table, WORKLOADS["uuid-small"]) for table in tables))


def after_small_loads(setup: Setup, loads: int = 1_000) -> str:
    """From a fresh index to one that this many loads have kept up, each half new."""
    base, load = base_table(setup.data, "random", setup.size), WORKLOADS["uuid-small"]
    fresh, aged = (create_index(setup, base, name)[0] for name in ("fresh", "aged"))
    script = ""
    for number in range(loads):
        start, batch = setup.size + number * load.new, setup.work / f"{number}.parquet"
        pq.write_table(rows("random", np.arange(start - load.known, start + load.new)), batch)
        script += f"INSERT NEW INTO '{aged}' KEYS (uid) SELECT * FROM '{batch}';\n"
    subprocess.run([setup.binary], input=script, text=True, check=True, stdout=subprocess.DEVNULL)
    if row_count(aged) != setup.size + loads * load.new:
        raise SystemExit("the small loads did not each add their new rows")
    pieces = list(aged.glob("_insert_new/*/*.piece"))
    per_row = sum(piece.stat().st_size for piece in pieces) / row_count(aged)
    times = ratio(setup, loading(setup, fresh, load), loading(setup, aged, load))
    return f"{times}, {per_row:.2f} bytes a row in {len(pieces)} pieces"


def on_s3(setup: Setup) -> str:
    """From delta-rs's append to loads without and with an index, on a quarter of the rows behind 30 ms of delay."""
    size, figures = setup.size // 4, []
    base = base_table(setup.data, "random", size)

    def run(sql: str) -> str:
        _, _, output = run_process([setup.binary, "--format", "ndjson", "-c", sql])
        return output

    def timed(table: str, is_ours: bool, load: Workload) -> float:
        write_batches(setup.work, load, sizes[table])
        sizes[table] += load.new
        start = time.perf_counter()
        if is_ours:
            counts = json.loads(run(f"INSERT NEW INTO '{table}' KEYS (uid) SELECT * FROM '{setup.work}/batch.parquet'"))
            if counts["inserted"] != load.new:
                raise SystemExit(f"the load gave {counts}")
        else:
            peer_append(DeltaTable(table), setup.work, [])
        return time.perf_counter() - start

    with slow_s3() as store:
        sizes = {f"{store.folder}/{name}": size for name in ("append", "plain", "indexed")}
        for table in sizes:
            run(f"CREATE TABLE '{table}' USING DELTA AS SELECT * FROM '{base}'")
        run(f"CREATE INDEX ON '{store.folder}/indexed' (uid)")
        for name in ("uuid", "uuid-small"):
            runs = [[timed(t, not t.endswith("append"), WORKLOADS[name]) for t in sizes] for _ in range(setup.runs)]
            append, plain, indexed = (statistics.median(side) for side in zip(*runs, strict=True))
            figures.append(
                f"{name} append {append:.2f}s, no index {plain:.2f}s, index {indexed:.2f}s: x{indexed / append:.2f}"
            )
    return "; ".join(figures)


CASES: dict[str, Callable[[Setup], str]] = {
    "build": build,
    "build-256M": lambda setup: build(setup, "--memory-limit", "256M"),
    "larger-table": larger_table,
    "small-loads": after_small_loads,
    "scattered-small": lambda setup: with_and_without(setup, WORKLOADS["scattered-small"]),
    "scattered": lambda setup: with_and_without(setup, WORKLOADS["scattered"]),
    "scattered-large": lambda setup: with_and_without(
        setup, Workload("random", ("uid",), 500_000, 500_000, scattered=True)
    ),
    "s3": on_s3,
}

if __name__ == "__main__":
    run_cases(CASES, __doc__)
