#!/usr/bin/env python3
"""Time MERGE, DELETE and OPTIMIZE beside delta-rs and Spark, on the same tables.

    rewrites.py --bin PATH [--spark FOLDER] [--rows N] [--runs N] [CASE ...]

Every run has a new hard-linked copy of the table, and its result is checked. `insert-new` is
timed as a whole process, with and without a memory limit. delta-rs is timed after its imports.
Spark runs in one process, which is warmed up first; its FOLDER is the one that
scripts/test-spark.sh installs.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import DeltaTable, convert_to_deltalake

from compare import base_table, rows
from spark import Spark

HALF_BATCH = 50_000
SMALL_FILES = 2_000
SMALL_FILE_ROWS = 1_000
LIMIT = "512M"
DELETED = "city = 'city-007'"


@dataclass(frozen=True)
class Case:
    statement: str
    table: str = "ordered"
    scattered: bool = False
    vectors: bool = False

    @property
    def key(self) -> str:
        return "uid" if self.table == "random" else "id"

    def sql(self, work: Path, batch: str) -> str:
        table = f"delta.`{work}/table`"
        return {
            "merge": f"MERGE INTO {table} t USING {batch} s ON t.{self.key} = s.{self.key}"
            " WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *",
            "delete": f"DELETE FROM {table} WHERE {DELETED}",
            "optimize": f"OPTIMIZE {table}",
        }[self.statement]


CASES = {
    "recent": Case("merge"),
    "recent-vectors": Case("merge", vectors=True),
    "scattered": Case("merge", scattered=True),
    "scattered-vectors": Case("merge", scattered=True, vectors=True),
    "uuid": Case("merge", "random", scattered=True),
    "uuid-vectors": Case("merge", "random", scattered=True, vectors=True),
    "delete": Case("delete"),
    "delete-vectors": Case("delete", vectors=True),
    "optimize": Case("optimize"),
}


def small_files(data: Path) -> Path:
    path = data / f"small-{SMALL_FILES}"
    if not path.exists():
        partial = path.with_suffix(".partial")
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir()
        for start in range(0, SMALL_FILES * SMALL_FILE_ROWS, SMALL_FILE_ROWS):
            pq.write_table(rows("ordered", np.arange(start, start + SMALL_FILE_ROWS)), partial / f"{start:07}.parquet")
        convert_to_deltalake(partial)
        partial.rename(path)
    return path


def prepare(case: Case, binary: str, data: Path, work: Path, size: int) -> tuple[int, int]:
    """Makes `base` and the batch. Gives the rows that the table must have afterwards, and how many are the batch's."""
    base = small_files(data) if case.statement == "optimize" else base_table(data, case.table, size)
    shutil.copytree(base, work / "base", copy_function=os.link)
    if case.vectors:
        sql = f"ALTER TABLE '{work}/base' SET TBLPROPERTIES ('delta.enableDeletionVectors' = 'true')"
        subprocess.run([binary, "-c", sql], check=True, capture_output=True)
    if case.statement != "merge":
        kept = f"NOT {DELETED}" if case.statement == "delete" else "true"
        return duckdb.execute(f"SELECT count(*) FROM '{base}/*.parquet' WHERE {kept}").fetchall()[0][0], 0
    known = np.arange(size - HALF_BATCH, size)
    if case.scattered:
        known = np.random.default_rng(0).choice(size, HALF_BATCH, replace=False)
    batch = rows(case.table, np.concatenate([known, np.arange(size, size + HALF_BATCH)]))
    # No stored amount is negative.
    batch = batch.set_column(batch.column_names.index("amount"), "amount", pa.array(np.full(len(batch), -1.0)))
    pq.write_table(batch, work / "batch.parquet")
    return size + HALF_BATCH, len(batch)


def run_delta_rs(name: str, work: str) -> None:
    case = CASES[name]
    start = time.perf_counter()
    table = DeltaTable(f"{work}/table")
    if case.statement == "merge":
        on = f"t.{case.key} = s.{case.key}"
        merge = table.merge(pq.read_table(f"{work}/batch.parquet"), on, "s", "t", streamed_exec=False)
        merge.when_matched_update_all().when_not_matched_insert_all().execute()
    elif case.statement == "delete":
        table.delete(DELETED)
    else:
        table.optimize.compact()
    print(time.perf_counter() - start)


def run_process(command: list[str]) -> tuple[float, float, str]:
    """Its seconds, peak MiB and output."""
    start = time.perf_counter()
    done = subprocess.run(["/usr/bin/time", "-f", "%M", *command], check=False, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{command[0]} failed: {done.stderr[-500:]}")
    return time.perf_counter() - start, int(done.stderr.split()[-1]) / 1024, done.stdout


def measure(
    tool: str, name: str, binary: str, spark: Spark | None, prepared: Path, expected: tuple[int, int]
) -> tuple[float, float]:
    """Seconds and peak MiB of one checked run. Spark's memory is not measured."""
    case = CASES[name]
    # A new path for each run, since Spark caches a table's log by its path.
    with tempfile.TemporaryDirectory(dir=prepared) as folder:
        work = Path(folder)
        shutil.copytree(prepared / "base", work / "table", copy_function=os.link)
        if case.statement == "merge":
            os.link(prepared / "batch.parquet", work / "batch.parquet")
        os.sync()  # so that a tool which flushes its writes pays for its own only
        if tool == "spark" and spark:
            seconds, peak = spark.run(case.sql(work, f"parquet.`{work}/batch.parquet`")), 0.0
        elif tool == "delta-rs":
            _, peak, output = run_process([sys.executable, __file__, "--delta-rs", name, folder])
            seconds = float(output)
        else:
            limit = ["--memory-limit", LIMIT] if tool == LIMIT else []
            sql = case.sql(work, f"'{work}/batch.parquet'")
            seconds, peak, _ = run_process([binary, "--allow-destructive", *limit, "-c", sql])
        check = f"SELECT count(*), count(*) FILTER (WHERE amount < 0) FROM '{work}/table'"
        found = tuple(map(int, run_process([binary, "--format", "csv", "-c", check])[2].split()[-1].split(",")))
        files = len(pa.table(DeltaTable(work / "table").get_add_actions()))
        if found != expected or (case.statement == "optimize" and files > 2):
            sys.exit(f"{tool} left {found} rows in {files} files, not {expected}")
    return seconds, peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--bin", required=True, help="a release build of insert-new")
    parser.add_argument("--spark", type=Path, help="without it, Spark is left out")
    parser.add_argument("--rows", type=int, default=20_000_000, help="rows in the table")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--data", type=Path, default=Path(tempfile.gettempdir()) / "insert-new-bench")
    args = parser.parse_args()
    args.data.mkdir(parents=True, exist_ok=True)
    spark = Spark(args.spark.resolve(), args.data) if args.spark else None
    tools = ["insert-new", LIMIT, "delta-rs", *(["spark"] if spark else [])]

    for name in args.cases:
        with tempfile.TemporaryDirectory(dir=args.data) as folder:
            work = Path(folder)
            expected = prepare(CASES[name], args.bin, args.data, work, args.rows)
            if spark and name == args.cases[0]:
                measure("spark", name, args.bin, spark, work, expected)
            runs = [{t: measure(t, name, args.bin, spark, work, expected) for t in tools} for _ in range(args.runs)]
        seconds = {t: statistics.median(run[t][0] for run in runs) for t in tools}
        cells = "  ".join(f"{t} {seconds[t]:.2f}s {max(run[t][1] for run in runs):.0f}MiB" for t in tools)
        print(f"{name:18} {cells}  ratio {seconds['insert-new'] / min(seconds[t] for t in tools[2:]):.2f}", flush=True)


if __name__ == "__main__":
    run_delta_rs(*sys.argv[2:]) if sys.argv[1:2] == ["--delta-rs"] else main()
