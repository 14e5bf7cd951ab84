#!/usr/bin/env python3
"""Time reading Parquet by path, beside DataFusion's own reader in the same command.

    read_parquet.py --bin PATH [--rows N] [--runs N]

DataFusion's side registers the files with CREATE EXTERNAL TABLE. Both are timed as a whole process, in
alternating runs, and must give the same answer.
"""

import argparse
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from read_csv import TRIP

SMALL_FILES = 3_000
SMALL_FILE_ROWS = 100
EVERY_COLUMN = "count(DISTINCT city), sum(id), max(seen::text), sum(round(fare)), sum(length(token)), max(paid::int)"
CASES = {
    "small files": ("small", f"SELECT {EVERY_COLUMN} FROM {{source}}"),
    "small files, one row": ("small", "SELECT token FROM {source} WHERE id = 123456"),
    "large file": ("large", "SELECT city, sum(id), sum(length(token)) FROM {source} GROUP BY 1 ORDER BY 1"),
    "large file, one row": ("large", "SELECT token FROM {source} WHERE id = 123456"),
}


def write_files(folder: Path, rows: int) -> None:
    (folder / "small").mkdir()
    (folder / "large").mkdir()
    duckdb.sql(f"COPY (SELECT {TRIP} FROM range({rows}) AS t(i)) TO '{folder}/large/all.parquet'")
    table = pa.table(duckdb.sql(f"SELECT {TRIP} FROM range({SMALL_FILES * SMALL_FILE_ROWS}) AS t(i)"))
    for number in range(SMALL_FILES):
        pq.write_table(table.slice(number * SMALL_FILE_ROWS, SMALL_FILE_ROWS), folder / f"small/{number:04}.parquet")


def run(binary: str, sql: str) -> tuple[float, list[bytes]]:
    """Its seconds and its rows. The header is left out, since it names the table."""
    start = time.perf_counter()
    output = subprocess.run([binary, "--format", "csv", "-c", sql], check=True, capture_output=True).stdout
    return time.perf_counter() - start, output.splitlines()[1:]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--bin", required=True)
    parser.add_argument("--rows", type=int, default=5_000_000, help="rows in the large file")
    parser.add_argument("--runs", type=int, default=5)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        write_files(Path(folder), args.rows)
        for name, (files, query) in CASES.items():
            path = f"'{folder}/{files}/'"
            stock = f"CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION {path}; {query.format(source='t')}"
            runs = [(run(args.bin, query.format(source=path)), run(args.bin, stock)) for _ in range(args.runs)]
            if any(not ours[1] or ours[1] != theirs[1] for ours, theirs in runs):
                raise SystemExit(f"{name}: the two readers disagree")
            ours, theirs = (statistics.median(pair[side][0] for pair in runs) for side in (0, 1))
            print(f"{name:22} insert-new {ours:.3f}s  DataFusion {theirs:.3f}s  x{ours / theirs:.2f}", flush=True)


if __name__ == "__main__":
    main()
