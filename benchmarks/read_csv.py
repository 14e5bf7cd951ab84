#!/usr/bin/env python3
"""Time reading a clean CSV file, beside DuckDB's reader.

    read_csv.py --bin PATH [--rows N] [--runs N]

Both guess the types and convert every column, and must agree on each column's least and greatest value.
Our time is that of the whole process. DuckDB's leaves out the start of Python.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import duckdb

ROWS = 3_000_000
TRIP = """i AS id, timestamp '2026-01-01' + to_seconds(i) AS seen, (date '2026-01-01' + (i % 365)::INT) AS day,
    'city ' || (hash(i) % 500) AS city, round((hash(i, 1) % 100000) / 100, 2) AS fare,
    hash(i, 2) % 2 = 0 AS paid, md5(i::VARCHAR) AS token"""
FILES = {
    "mixed": (TRIP, ""),
    "quoted": (TRIP, ", FORCE_QUOTE *"),
    "numbers": ("i AS id, hash(i) % 1000 AS a, hash(i, 1) / 2e19 AS b, hash(i, 2) / 1e16 AS c", ""),
}


def write_file(folder: Path, name: str, rows: int) -> Path:
    columns, options = FILES[name]
    path = folder / f"{name}.csv"
    duckdb.sql(f"COPY (SELECT {columns} FROM range({rows}) AS t(i)) TO '{path}' (HEADER{options})")
    return path


def spelt(value: object) -> str:
    return str(value).lower().replace("t", " ")


def measure(binary: str, path: Path, runs: int) -> tuple[float, float]:
    columns = duckdb.read_csv(str(path)).columns
    extremes = ", ".join(f"min({name}) AS min_{name}, max({name}) AS max_{name}" for name in columns)
    sql = f"SELECT count(*) AS n, {extremes} FROM '{path}'"
    ours, theirs = [], []
    for _ in range(runs):
        start = time.perf_counter()
        output = subprocess.run([binary, "--format", "ndjson", "-c", sql], check=True, capture_output=True).stdout
        ours.append(time.perf_counter() - start)
        with duckdb.connect() as connection:
            start = time.perf_counter()
            [expected] = connection.sql(sql).fetchall()
            theirs.append(time.perf_counter() - start)
        found = json.loads(output).values()
        if list(map(spelt, found)) != list(map(spelt, expected)):
            raise SystemExit(f"{path.name}: we read {found}, and DuckDB {expected}")
    return statistics.median(ours), statistics.median(theirs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--bin", required=True)
    parser.add_argument("--rows", type=int, default=ROWS)
    parser.add_argument("--runs", type=int, default=5)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for name in FILES:
            path = write_file(Path(folder), name, args.rows)
            ours, theirs = measure(args.bin, path, args.runs)
            size = path.stat().st_size >> 20
            print(f"{name:8} {size} MiB  insert-new {ours:.2f}s  DuckDB {theirs:.2f}s  x{ours / theirs:.2f}")


if __name__ == "__main__":
    main()
