#!/usr/bin/env python3
"""Time everyday queries on a Delta table: our scan beside delta-rs's, both under DataFusion.

    queries.py --bin PATH [--baseline PATH] [--rows N] [--runs N]

Each side keeps one process, takes turns with the others, and must give the same answer. `insert-new`
looks for new commits before each query, while delta-rs keeps the snapshot that it loaded.
`--baseline` adds another build of `insert-new`.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import pyarrow as pa
from deltalake import DeltaTable, QueryBuilder

from compare import base_table

Answer = list[object]


def queries(rows: int) -> dict[str, str]:
    """Each gives one row. `facts` is ordered by id, and `daily` is partitioned by day."""
    middle = rows // 2
    return {
        "point": f"SELECT note FROM facts WHERE id = {middle + 12_345}",
        "range": f"SELECT count(*) AS n, max(note) AS m FROM facts WHERE id BETWEEN {middle} AND {middle + rows // 50}",
        "partition": "SELECT count(*) AS n, max(note) AS m FROM daily WHERE day = DATE '2024-10-05'",
        "count": "SELECT count(*) AS n FROM facts",
        "filtered count": "SELECT count(*) AS n FROM facts WHERE city = 'city-007' AND amount > 500",
        "group by": "SELECT max(n) AS n, max(m) AS m FROM (SELECT count(*) AS n, max(amount) AS m FROM facts GROUP BY city)",
        "join": "SELECT count(*) AS n, max(f.amount) AS m FROM facts f JOIN daily d ON f.at = d.at "
        "WHERE d.day = DATE '2024-10-05'",
    }


def command_session(binary: str, tables: dict[str, Path]) -> Callable[[str], Answer]:
    pipe = subprocess.PIPE
    process = subprocess.Popen([binary, "--format", "ndjson"], stdin=pipe, stdout=pipe, text=True, bufsize=1)
    assert process.stdin and process.stdout
    statements, results = process.stdin, process.stdout
    for name, path in tables.items():
        statements.write(f"CREATE EXTERNAL TABLE {name} STORED AS DELTA LOCATION '{path}';\n")

    def run(sql: str) -> Answer:
        statements.write(f"{sql};\n")
        return list(json.loads(results.readline()).values())

    return run


def delta_rs_session(tables: dict[str, Path]) -> Callable[[str], Answer]:
    session = QueryBuilder()
    for name, path in tables.items():
        session.register(name, DeltaTable(path))
    return lambda sql: list(pa.table(session.execute(sql).read_all()).to_pylist()[0].values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--bin", required=True, help="a release build of insert-new")
    parser.add_argument("--baseline", help="another release build")
    parser.add_argument("--rows", type=int, default=20_000_000, help="rows in each table")
    parser.add_argument("--runs", type=int, default=7)
    parser.add_argument("--data", type=Path, default=Path(tempfile.gettempdir()) / "insert-new-bench")
    args = parser.parse_args()
    args.data.mkdir(parents=True, exist_ok=True)
    tables = {"facts": base_table(args.data, "ordered", args.rows), "daily": base_table(args.data, "daily", args.rows)}
    sessions = {"insert-new": command_session(args.bin, tables), "delta-rs": delta_rs_session(tables)}
    if args.baseline:
        sessions["baseline"] = command_session(args.baseline, tables)

    for name, sql in queries(args.rows).items():
        answers = {tool: run(sql) for tool, run in sessions.items()}
        if any(answer != answers["delta-rs"] for answer in answers.values()):
            raise SystemExit(f"the answers to {name} differ: {answers}")
        times: dict[str, list[float]] = {tool: [] for tool in sessions}
        for _ in range(args.runs):
            for tool, run in sessions.items():
                start = time.perf_counter()
                run(sql)
                times[tool].append(time.perf_counter() - start)
        medians = {tool: statistics.median(seconds) for tool, seconds in times.items()}
        ours = medians["insert-new"]
        cells = (f"{tool} {median * 1000:7.1f} ms x{ours / median:.2f}" for tool, median in medians.items())
        print(f"{name:15}", *cells, sep="  ", flush=True)


if __name__ == "__main__":
    main()
