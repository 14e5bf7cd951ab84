#!/usr/bin/env python3
"""Time `insert-new serve` on loopback, beside Postgres's INSERT ... ON CONFLICT DO NOTHING.

    server.py --bin PATH [--clients 1,16,256] [--rows 1,100] [--seconds 10] [--random-keys] [disk] [postgres] [s3]

Each client sends a request, and waits for the reply before the next. A tenth of the requests repeat
one of the last thousand. One loop drives both servers with the same rows: JSON lines for ours, and
a prepared statement for Postgres. Each case starts on an empty table, and every result is checked.

postgres needs Debian's package, which this starts with fsync on. s3 needs scripts/test-stores.sh.
"""

import argparse
import json
import os
import random
import secrets
import selectors
import shutil
import socket
import statistics
import struct
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Protocol

from slow_s3 import slow_s3

RESENT_SHARE = 0.1
RESENT_FROM_LAST = 1000
# In a request's template, this stands for its number.
NUMBER = b"@" * 12
COLUMNS = ("id", "seen_at", "kind", "amount")


def row_values(rows: int, random_keys: bool) -> list[tuple[str, str, str, str]]:
    number = NUMBER.decode()
    keys = [f"1{row:03}{number}" if random_keys else f"1{number}{row:03}" for row in range(rows)]
    return [
        (key, f"2026-03-01T10:{row % 60:02}:07Z", ("login", "order", "page view")[row % 3], f"{row * 7 % 500}.25")
        for row, key in enumerate(keys)
    ]


class Server(Protocol):
    def connect(self) -> socket.socket: ...

    def request(self, number: int) -> bytes: ...

    def inserted(self, reply: bytes) -> int | None:
        """None until the reply is whole."""

    def stored(self) -> tuple[int, int]:
        """The table's rows and its distinct keys."""


class InsertNew:
    def __init__(self, command: list[str], port: int, token: str, values: list[tuple[str, str, str, str]]) -> None:
        self.command = command
        self.port = port
        line = '{{"id":{},"seen_at":"{}","kind":"{}","amount":{}}}\n'
        body = "".join(line.format(*row) for row in values)
        self.template = (
            f"POST /v1/tables/events/rows HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: Bearer {token}\r\n"
            f"Content-Type: application/x-ndjson\r\nContent-Length: {len(body)}\r\n\r\n{body}"
        ).encode()

    def connect(self) -> socket.socket:
        return socket.create_connection(("127.0.0.1", self.port))

    def request(self, number: int) -> bytes:
        return self.template.replace(NUMBER, b"%012d" % number)

    def inserted(self, reply: bytes) -> int | None:
        if not reply.endswith(b"}\n"):
            return None
        if not reply.startswith(b"HTTP/1.1 200"):
            sys.exit(f"insert-new answered {reply.decode()}")
        return json.loads(reply.partition(b"\r\n\r\n")[2])["inserted"]

    def stored(self) -> tuple[int, int]:
        sql = "SELECT count(*), count(DISTINCT id) FROM events"
        rows, keys = subprocess.check_output([*self.command, "--format", "csv", "-c", sql]).split()[-1].split(b",")
        return int(rows), int(keys)


@contextmanager
def insert_new(args: argparse.Namespace, warehouse: str, rows: int) -> Iterator[tuple[Server, int]]:
    """The server and its process id."""
    command = [args.bin, "--warehouse", warehouse]
    create = (
        "CREATE TABLE events (id BIGINT PRIMARY KEY, seen_at TIMESTAMP, kind STRING, amount DOUBLE) USING DELTA "
        "TBLPROPERTIES ('delta.autoOptimize.autoCompact' = 'true')"
    )
    index = "; CREATE INDEX ON events (id)" if args.random_keys else ""
    subprocess.run([*command, "-c", create + index], check=True, stdout=subprocess.DEVNULL)
    token = secrets.token_hex(16)
    serve = [args.bin, "serve", "--warehouse", warehouse, "--listen", "127.0.0.1:0", "--allow-destructive"]
    environment = os.environ | {"INSERT_NEW_SERVER_TOKEN": token}
    with subprocess.Popen(serve, stdout=subprocess.PIPE, env=environment) as process:
        assert process.stdout
        try:
            port = int(process.stdout.readline().rsplit(b":")[-1])
            yield InsertNew(command, port, token, row_values(rows, args.random_keys)), process.pid
        finally:
            process.terminate()


def message(kind: bytes, body: bytes) -> bytes:
    """A message of Postgres's protocol."""
    return kind + struct.pack("!i", len(body) + 4) + body


class Postgres:
    READY = message(b"Z", b"I")

    def __init__(self, port: int, values: list[tuple[str, str, str, str]]) -> None:
        self.psql = ["psql", "-qAtX", "-h", "127.0.0.1", "-p", str(port), "-U", "bench", "postgres", "-c"]
        self.port = port
        width = len(COLUMNS)
        places = [", ".join(f"${row * width + at + 1}" for at in range(width)) for row in range(len(values))]
        self.sql = f"INSERT INTO events VALUES ({'), ('.join(places)}) ON CONFLICT DO NOTHING".encode()
        cells = [struct.pack("!i", len(cell)) + cell.encode() for row in values for cell in row]
        bind = b"\0load\0" + struct.pack("!hh", 0, len(cells)) + b"".join(cells) + struct.pack("!h", 0)
        self.template = message(b"B", bind) + message(b"E", b"\0" * 5) + message(b"S", b"")
        columns = "id bigint PRIMARY KEY, seen_at timestamptz, kind text, amount float8"
        subprocess.run([*self.psql, f"CREATE TABLE events ({columns})"], check=True)

    def connect(self) -> socket.socket:
        connection = socket.create_connection(("127.0.0.1", self.port))
        start = message(b"", struct.pack("!i", 3 << 16) + b"user\0bench\0database\0postgres\0\0")
        for request in (start, message(b"P", b"load\0" + self.sql + b"\0\0\0") + message(b"S", b"")):
            connection.sendall(request)
            reply = b""
            while not reply.endswith(self.READY):
                reply += receive(connection)
        return connection

    def request(self, number: int) -> bytes:
        return self.template.replace(NUMBER, b"%012d" % number)

    def inserted(self, reply: bytes) -> int | None:
        if not reply.endswith(self.READY):
            return None
        _, found, count = reply.partition(b"INSERT 0 ")
        if not found:
            sys.exit(f"Postgres answered {reply!r}")
        return int(count.partition(b"\0")[0])

    def stored(self) -> tuple[int, int]:
        rows, keys = subprocess.check_output([*self.psql, "SELECT count(*), count(DISTINCT id) FROM events"]).split(
            b"|"
        )
        return int(rows), int(keys)


@contextmanager
def postgres(args: argparse.Namespace, folder: str, rows: int) -> Iterator[tuple[Server, None]]:
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)
    if programs is None:
        sys.exit("Postgres is not installed; run apt-get install postgresql")
    # Postgres refuses to run as root.
    user = "postgres" if os.geteuid() == 0 else None
    if user:
        shutil.chown(folder, user)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def run(program: str, *words: str) -> None:
        command = [str(programs / program), "-D", f"{folder}/data", *words]
        subprocess.run(command, check=True, user=user, cwd=folder, stdout=subprocess.DEVNULL)

    settings = (
        f"-h 127.0.0.1 -p {port} -k {folder} -c fsync=on -c synchronous_commit=on "
        f"-c max_connections={max(args.clients) + 10} -c shared_buffers=1GB -c max_wal_size=8GB"
    )
    run("initdb", "-U", "bench", "-A", "trust")
    run("pg_ctl", "-w", "-l", f"{folder}/log", "-o", settings, "start")
    try:
        yield Postgres(port, row_values(rows, args.random_keys)), None
    finally:
        run("pg_ctl", "-m", "immediate", "stop")


def receive(connection: socket.socket) -> bytes:
    return connection.recv(1 << 16) or sys.exit("a server hung up")


def request_numbers(random_keys: bool) -> Iterator[int]:
    draw = random.Random(1)
    sent: list[int] = []
    while True:
        if sent and draw.random() < RESENT_SHARE:
            yield sent[-draw.randint(1, min(len(sent), RESENT_FROM_LAST))]
        else:
            sent.append(draw.randrange(10 ** len(NUMBER)) if random_keys else len(sent))
            yield sent[-1]


@dataclass
class Run:
    requests_per_second: float
    rows_per_second: float
    median: float
    p99: float


def drive(server: Server, clients: int, rows: int, args: argparse.Namespace) -> Run:
    numbers = request_numbers(args.random_keys)
    sent: set[int] = set()
    waiting: dict[socket.socket, tuple[float, bytes]] = {}

    def send(connection: socket.socket) -> None:
        sent.add(number := next(numbers))
        waiting[connection] = (time.perf_counter(), b"")
        connection.sendall(server.request(number))

    connections = [server.connect() for _ in range(clients)]
    ready = selectors.DefaultSelector()
    for connection in connections:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        ready.register(connection, selectors.EVENT_READ, connection)
    os.sync()
    start = time.perf_counter()
    for connection in connections:
        send(connection)
    latencies = []
    inserted = 0
    while waiting:
        for key, _ in ready.select():
            began, reply = waiting.pop(key.data)
            reply += receive(key.data)
            if (count := server.inserted(reply)) is None:
                waiting[key.data] = (began, reply)
                continue
            now = time.perf_counter()
            latencies.append(now - began)
            inserted += count
            if now < start + args.seconds:
                send(key.data)
    seconds = time.perf_counter() - start
    for connection in connections:
        connection.close()
    if (inserted, *server.stored()) != (len(sent) * rows,) * 3:
        sys.exit(f"{len(sent) * rows} keys were sent, {inserted} acknowledged as new, and {server.stored()} stored")
    percentiles = statistics.quantiles(latencies, n=100, method="inclusive")
    return Run(len(latencies) / seconds, len(latencies) * rows / seconds, percentiles[49], percentiles[98])


def measure(args: argparse.Namespace, target: str, clients: int, rows: int) -> tuple[Run, str]:
    """The run, and our server's peak memory."""
    with ExitStack() as stack:
        folder = stack.enter_context(slow_s3()).folder if target == "s3" else stack.enter_context(TemporaryDirectory())
        server, pid = stack.enter_context((postgres if target == "postgres" else insert_new)(args, folder, rows))
        run = drive(server, clients, rows, args)
        if pid is None:
            return run, ""
        peak = int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0])
        return run, f"{peak / 1024:.0f}MiB"


def main() -> None:
    def numbers(text: str) -> list[int]:
        return [int(number) for number in text.split(",")]

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("targets", nargs="*", default=["postgres", "disk"])
    parser.add_argument("--bin", required=True, help="a release build of insert-new")
    parser.add_argument("--clients", type=numbers, default=[1, 16, 256])
    parser.add_argument("--rows", type=numbers, default=[1, 100])
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--random-keys", action="store_true", help="scatter the keys, and give our table an index")
    args = parser.parse_args()
    if unknown := set(args.targets) - {"disk", "postgres", "s3"}:
        parser.error(f"unknown targets: {unknown}")
    for rows in args.rows:
        alone: dict[str, Run] = {}
        for clients in args.clients:
            runs: dict[str, Run] = {}
            for target in sorted(args.targets, key=lambda target: target != "postgres"):
                run, peak = measure(args, target, clients, rows)
                runs[target] = run
                gain = run.requests_per_second / alone.setdefault(target, run).requests_per_second
                peer = f"{run.rows_per_second / runs['postgres'].rows_per_second:.2f}" if "postgres" in runs else "-"
                print(
                    f"{rows:3} rows {clients:3} clients {target:8} {run.requests_per_second:7.1f} requests/s "
                    f"{run.rows_per_second:7.0f} rows/s  median {run.median * 1000:5.1f}ms  p99 {run.p99 * 1000:6.1f}ms"
                    f"  / first {gain:5.1f}  / postgres {peer}  {peak}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
