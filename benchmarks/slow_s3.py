"""The S3 server of scripts/test-stores.sh, behind a proxy that delays and records every request."""

import asyncio
import multiprocessing
import os
import re
import socket
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

DELAY_SECONDS = 0.03
REQUEST_LINE = re.compile(rb"(GET|HEAD|PUT|POST|DELETE) \S+(?= HTTP/1.1\r\n)")


@dataclass(frozen=True)
class SlowS3:
    folder: str
    record: Path

    def requests(self, since: float) -> list[tuple[float, str]]:
        """Each request's line, with the time at which it was sent by `time.monotonic`."""
        lines = (line.split(" ", 1) for line in self.record.read_text().splitlines())
        return [(float(sent), line) for sent, line in lines if float(sent) >= since]

    def round_trips(self, since: float) -> int:
        """The longest chain of requests in which each was sent after the one before could have been answered."""
        count, answered = 0, since
        for sent, _ in self.requests(since):
            if sent >= answered:
                count, answered = count + 1, sent + DELAY_SECONDS
        return count


async def relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, delay: float, record: TextIO) -> None:
    """Each part of a stream is late by `delay`. The delays overlap, as on a long wire."""
    loop = asyncio.get_running_loop()
    late: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue()

    async def deliver() -> None:
        with suppress(ConnectionError):
            while (part := await late.get())[1]:
                await asyncio.sleep(part[0] - loop.time())
                writer.write(part[1])
                await writer.drain()
        writer.close()

    delivery = asyncio.create_task(deliver())
    with suppress(ConnectionError):
        while data := await reader.read(1 << 20):
            if request := REQUEST_LINE.match(data):
                print(time.monotonic(), request[0].decode(), file=record, flush=True)
            late.put_nowait((loop.time() + delay, data))
    late.put_nowait((0, b""))
    await delivery


def run_proxy(listener: socket.socket, port: int, path: Path) -> None:
    record = path.open("a")

    async def connect(from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        from_server, to_server = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(
            relay(from_client, to_server, DELAY_SECONDS, record), relay(from_server, to_client, 0, record)
        )

    async def serve() -> None:
        await (await asyncio.start_server(connect, sock=listener)).serve_forever()

    asyncio.run(serve())


@contextmanager
def slow_s3() -> Iterator[SlowS3]:
    """Points this process's environment at the store, and gives a new folder in it."""
    if "TEST_S3_PORT" not in os.environ:
        sys.exit("the S3 server is not running; start this with scripts/test-stores.sh")
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener, tempfile.NamedTemporaryFile() as record:
        # The sockets that it accepts inherit this. asyncio sets it only on those of its own listeners.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        proxy = multiprocessing.Process(
            target=run_proxy, args=(listener, int(os.environ["TEST_S3_PORT"]), Path(record.name))
        )
        proxy.start()
        os.environ.update(
            AWS_ENDPOINT_URL=f"http://127.0.0.1:{listener.getsockname()[1]}",
            AWS_ALLOW_HTTP="true",
            AWS_REGION="us-east-1",
            AWS_ACCESS_KEY_ID="tester",
            AWS_SECRET_ACCESS_KEY=os.environ["TEST_S3_KEY"],
        )
        try:
            yield SlowS3(f"s3://lake/{uuid.uuid4()}", Path(record.name))
        finally:
            proxy.kill()
