#!/usr/bin/env python3
"""Time SHOW DUPLICATES and DEDUPLICATE beside DuckDB, on the same tables.

    duplicates.py --bin PATH [--rows N] [--runs N] [CASE ...]

DuckDB finds the duplicates with a window query or with GROUP BY, whichever is faster. To remove
them it rewrites the table's Parquet files without them, and is spared the Delta commit.
`insert-new` is timed as a whole process under --memory-limit 512M. DuckDB has no limit, and is
timed after its imports. Every result is checked.
"""

import argparse
import os
import shutil
import statistics
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import duckdb
import numpy as np
from deltalake import write_deltalake

from compare import ROWS_PER_FILE, base_table, rows
from rewrites import LIMIT, run_process

REPEATS = 200_000


@dataclass(frozen=True)
class Case:
    table: str
    key: str
    # Whether the repeats are drawn from all over the table and win, so that every file loses rows.
    everywhere: bool = False


CASES = {
    "rerun": Case("ordered", "id"),
    "rerun-uuid": Case("random", "uid"),
    "every-file": Case("ordered", "id", everywhere=True),
}


def prepare(case: Case, data: Path, base: Path, size: int) -> None:
    """The benchmark table, and a batch of its rows once more."""
    shutil.copytree(base_table(data, case.table, size), base, copy_function=os.link)
    ids = np.linspace(0, size - 1, REPEATS).astype(np.int64) if case.everywhere else np.arange(size - REPEATS, size)
    batch = rows(case.table, ids)
    if case.everywhere:
        # An earlier time makes these the rows to keep.
        batch = batch.set_column(batch.column_names.index("at"), "at", rows(case.table, ids - ROWS_PER_FILE)["at"])
    write_deltalake(base, batch, mode="append")


def run_duckdb(sql: str, expected: int) -> float:
    start = time.perf_counter()
    [(count,)] = duckdb.connect().execute(sql).fetchall()
    if count != expected:
        sys.exit(f"DuckDB counted {count} rows, not {expected}")
    return time.perf_counter() - start


def run_ours(binary: str, sql: str) -> tuple[float, float, list[str]]:
    flags = ["--allow-destructive", "--memory-limit", LIMIT, "--format", "csv"]
    seconds, peak, output = run_process([binary, *flags, "-c", sql])
    return seconds, peak, output.splitlines()[1:]


def measure(case: Case, binary: str, base: Path, size: int) -> dict[str, float]:
    files = f"'{base}/*.parquet'"
    numbered = f'row_number() OVER (PARTITION BY {case.key} ORDER BY "at")'
    with tempfile.TemporaryDirectory(dir=base.parent) as folder:
        table = Path(folder) / "table"
        shutil.copytree(base, table, copy_function=os.link)
        os.sync()
        show, show_peak, shown = run_ours(binary, f"SHOW DUPLICATES IN '{table}' KEYS ({case.key})")
        remove, remove_peak, removed = run_ours(binary, f"DEDUPLICATE '{table}' KEYS ({case.key}) SEQUENCE BY at")
        left = run_ours(binary, f"SELECT count(*) FROM '{table}'")[2]
        if len(shown) != REPEATS or not removed[0].startswith(f"{REPEATS},") or left != [str(size)]:
            sys.exit(f"insert-new showed {len(shown)} keys, gave {removed} and left {left} rows")
        window = f"SELECT {case.key} FROM {files} QUALIFY row_number() OVER (PARTITION BY {case.key}) = 2"
        group = f"SELECT {case.key} FROM {files} GROUP BY 1 HAVING count(*) > 1"
        rewrite = (
            f"COPY (SELECT * FROM {files} QUALIFY {numbered} = 1) TO '{folder}/out' (FORMAT parquet, PER_THREAD_OUTPUT)"
        )
        return {
            "show": show,
            "show MiB": show_peak,
            "window": run_duckdb(f"SELECT count(*) FROM ({window})", REPEATS),
            "group": run_duckdb(f"SELECT count(*) FROM ({group})", REPEATS),
            "deduplicate": remove,
            "deduplicate MiB": remove_peak,
            "rewrite": run_duckdb(rewrite, size),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--bin", required=True, help="a release build of insert-new")
    parser.add_argument("--rows", type=int, default=20_000_000, help="rows in the table")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--data", type=Path, default=Path(tempfile.gettempdir()) / "insert-new-bench")
    args = parser.parse_args()
    args.data.mkdir(parents=True, exist_ok=True)
    for name in args.cases:
        with tempfile.TemporaryDirectory(dir=args.data) as folder:
            base = Path(folder) / "base"
            prepare(CASES[name], args.data, base, args.rows)
            runs = [measure(CASES[name], args.bin, base, args.rows) for _ in range(args.runs)]
        median = {label: statistics.median(run[label] for run in runs) for label in runs[0]}
        cells = "  ".join(f"{label} {value:.2f}" for label, value in median.items())
        show = median["show"] / min(median["window"], median["group"])
        print(f"{name:11} {cells}  ratios {show:.2f} {median['deduplicate'] / median['rewrite']:.2f}", flush=True)


if __name__ == "__main__":
    main()
