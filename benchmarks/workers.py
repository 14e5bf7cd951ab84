#!/usr/bin/env python3
"""Show how one load divides over 1, 2 and 4 workers, on Linux.

    workers.py --bin PATH [--rows N]

The table has N rows with random text keys, and no index. The batch has N rows in 16 files, and half
of its keys are stored. Each run has new processes and a new copy of the table, and its result is
checked. Row counts come from EXPLAIN ANALYZE VERBOSE, and the rest from the kernel.
"""

import argparse
import json
import os
import re
import secrets
import shutil
import subprocess
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

import duckdb
from deltalake import DeltaTable

FILES = 16
COUNTED = ["rows_read", "batch_rows", "keys_read", "rows_written", "bytes_written"]
UNITS = {"": 1, "K": 1e3, "M": 1e6, "B": 1e9}
MIB = 1 << 20


@dataclass
class Run:
    seconds: float
    coordinator_peak: float
    # For each measure, a value for each worker.
    by_worker: dict[str, list[float]] = field(default_factory=dict)


def write_batch(folder: Path, first: int, rows: int, extension: str) -> str:
    folder.mkdir()
    columns = "md5(i::VARCHAR) AS id, i AS number, 'city ' || (hash(i) % 500) AS city, hash(i, 1) / 1e17 AS fare"
    for file in range(FILES):
        start, end = (first + rows * part // FILES for part in (file, file + 1))
        duckdb.sql(f"COPY (SELECT {columns} FROM range({start}, {end}) AS t(i)) TO '{folder}/{file:02}.{extension}'")
    return f"SELECT * FROM '{folder}'"


def usage(process: int) -> dict[str, float]:
    def value(file: str, name: str) -> float:
        return float(Path(f"/proc/{process}/{file}").read_text().split(f"{name}:")[1].split()[0])

    user, system = Path(f"/proc/{process}/stat").read_text().rsplit(")", 1)[1].split()[11:13]
    return {
        "file MiB read": value("io", "rchar") / MIB,
        "CPU seconds": (int(user) + int(system)) / os.sysconf("SC_CLK_TCK"),
        "peak MiB": value("status", "VmHWM") / 1024,
    }


def counted(plan: str, name: str, worker: int) -> float:
    found = re.findall(rf"\b{name}\{{partition={worker}\}}=([\d.]+) ?([KMB]?)", plan)
    return sum(float(number) * UNITS[unit] for number, unit in found)


def measure(binary: str, base: Path, query: str, count: int, expected: int) -> Run:
    table, peak = base.with_name("table"), base.with_name("peak")
    shutil.rmtree(table, ignore_errors=True)
    shutil.copytree(base, table, copy_function=os.link)
    start_worker = [binary, "worker", "--listen", "127.0.0.1:0"]
    workers = [subprocess.Popen(start_worker, stdout=subprocess.PIPE, text=True) for _ in range(count)]
    try:
        command = ["time", "--format=%M", f"--output={peak}", binary, "--format", "ndjson"]
        if workers:
            addresses = ",".join(worker.stdout.readline().strip() for worker in workers if worker.stdout)
            command += ["--workers", addresses, "-c", "SET insert_new.distribute = 'always'"]
        command += ["-c", f"EXPLAIN ANALYZE VERBOSE INSERT NEW INTO '{table}' KEYS (id) {query}"]
        start = time.perf_counter()
        output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
        run = Run(time.perf_counter() - start, int(peak.read_text()) / 1024)
        plan = next(row["plan"] for row in map(json.loads, output.splitlines()) if "Full" in row["plan_type"])
        for number, worker in enumerate(workers):
            for name, value in ({name: counted(plan, name, number) for name in COUNTED} | usage(worker.pid)).items():
                run.by_worker.setdefault(name, []).append(value)
    finally:
        for worker in workers:
            worker.terminate()
            worker.wait()
    [stored] = duckdb.read_parquet(DeltaTable(table).file_uris()).aggregate("count(*), count(DISTINCT id)").fetchall()
    if stored != (expected, expected):
        raise SystemExit(f"{count} workers left {stored} rows and keys, not {expected}")
    return run


def report(run: Run, local: Run, title: str) -> None:
    print(f"{title}: coordinator {run.coordinator_peak:.0f} MiB, x{run.seconds / local.seconds:.2f} the local time")
    for name, values in run.by_worker.items():
        print(f"  {name:14} all {sum(values):13,.1f}  most {max(values):13,.1f}  {max(values) / sum(values):4.0%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--bin", required=True)
    parser.add_argument("--rows", type=int, default=8_000_000)
    args = parser.parse_args()
    os.environ["INSERT_NEW_WORKER_TOKEN"] = secrets.token_hex(32)
    rows = args.rows
    with tempfile.TemporaryDirectory() as name:
        folder, base = Path(name), Path(name, "base")
        create = f"INSERT NEW INTO '{base}' KEYS (id) {write_batch(folder / 'stored', 0, rows, 'parquet')}"
        subprocess.run([args.bin, "-c", create], check=True, stdout=subprocess.DEVNULL)
        for size, extension, counts in [(1, "parquet", [1, 2, 4]), (4, "parquet", [4]), (1, "csv", [4])]:
            query = write_batch(folder / f"{size}-{extension}", rows // 2, rows * size, extension)
            expected = rows // 2 + rows * size
            local = measure(args.bin, base, query, 0, expected)
            print(
                f"\n{rows * size:,} rows of {extension}, alone: {local.coordinator_peak:.0f} MiB, {local.seconds:.1f} s"
            )
            for count in counts:
                report(measure(args.bin, base, query, count, expected), local, f"{count} worker(s)")


if __name__ == "__main__":
    main()
