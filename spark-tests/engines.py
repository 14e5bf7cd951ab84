"""The two engines under comparison. Both take SQL, and give rows as tuples."""

import csv
import io
import json
import os
import subprocess
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import SparkSession

Rows = list[tuple[Any, ...]]


def as_rows(table: pa.Table) -> Rows:
    return list(zip(*(column.to_pylist() for column in table.columns), strict=True))


@dataclass
class Table:
    """A table's folder. It prints as a name that both engines take."""

    path: Path

    def __str__(self) -> str:
        return f"delta.`{self.path}`"

    def actions(self, kind: str, version: int | None = None) -> list[dict[str, Any]]:
        entries = sorted(self.path.glob(f"_delta_log/{'[0-9]*' if version is None else f'{version:020}'}.json"))
        lines = [json.loads(line) for entry in entries for line in entry.read_text().splitlines()]
        return [line[kind] for line in lines if kind in line]

    def create_by_hand(self, fields: list[dict[str, Any]], properties: dict[str, str] | None = None) -> None:
        """For definitions that Spark's CREATE TABLE would check, or spell in its own way."""
        metadata = {
            "id": self.path.name,
            "format": {"provider": "parquet", "options": {}},
            "schemaString": json.dumps({"type": "struct", "fields": fields}),
            "partitionColumns": [],
            "configuration": properties or {},
        }
        features = {"readerFeatures": ["timestampNtz"], "writerFeatures": ["timestampNtz", "generatedColumns"]}
        actions = [{"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}}, {"metaData": metadata}]
        (self.path / "_delta_log").mkdir(parents=True)
        (self.path / f"_delta_log/{0:020}.json").write_text("".join(json.dumps(action) + "\n" for action in actions))


class Spark:
    def __init__(self, scratch: Path) -> None:
        jars = Path(os.environ["DELTA_JARS"])
        # Delta's other dependencies repeat Spark's own jars.
        class_path = [*jars.glob("delta-*.jar"), *jars.glob("unitycatalog-*.jar")]
        os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
        settings = {
            "spark.master": "local[1]",
            "spark.driver.host": "127.0.0.1",
            "spark.driver.bindAddress": "127.0.0.1",
            "spark.driver.memory": "2g",
            "spark.driver.extraClassPath": os.pathsep.join(map(str, class_path)),
            # Short queries gain nothing from the optimising compiler, and it takes a core.
            "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=512m",
            "spark.ui.enabled": "false",
            "spark.ui.showConsoleProgress": "false",
            "spark.log.level": "OFF",
            "spark.local.dir": str(scratch / "local"),
            "spark.sql.warehouse.dir": str(scratch / "warehouse"),
            "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
            "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
            "spark.sql.ansi.enabled": "true",
            "spark.sql.session.timeZone": "UTC",
            "spark.sql.shuffle.partitions": "1",
            "spark.databricks.delta.snapshotPartitions": "1",
        }
        self.session = SparkSession.builder.config(map=dict(settings)).getOrCreate()

    @contextmanager
    def settings(self, settings: dict[str, str]) -> Iterator[None]:
        before = {name: self.session.conf.get(name, None) for name in settings}
        for name, value in settings.items():
            self.session.conf.set(name, value)
        try:
            yield
        finally:
            for name, old in before.items():
                self.session.conf.unset(name) if old is None else self.session.conf.set(name, old)

    def run(self, *statements: str) -> None:
        for statement in statements:
            self.session.sql(statement)

    def table(self, query: str) -> pa.Table:
        return self.session.sql(query).toArrow()

    def rows(self, query: str) -> Rows:
        return as_rows(self.table(query))


class Refused(Exception):
    """The command ended with an error of the user's, and not with a crash."""


@dataclass
class Command:
    folder: Path

    def start(self, sql: str) -> subprocess.Popen[str]:
        script = self.folder / f"{uuid.uuid4()}.sql"
        script.write_text(sql)
        command = [os.environ["INSERT_NEW"], "--allow-destructive", "--format", "csv", "-f", str(script)]
        pipe = subprocess.PIPE
        return subprocess.Popen(command, cwd=self.folder, text=True, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe)

    def run(self, sql: str) -> str:
        """Gives the warnings."""
        return self.output(sql)[1]

    def printed(self, sql: str) -> Rows:
        """The result, as text, of a statement that is no query."""
        return [tuple(row) for row in csv.reader(io.StringIO(self.output(sql)[0]))][1:]

    def output(self, sql: str) -> tuple[str, str]:
        process = self.start(sql)
        result, messages = process.communicate(timeout=300)
        if process.returncode == 1 and "panicked" not in messages:
            raise Refused(messages)
        assert process.returncode == 0, messages
        return result, messages

    def table(self, query: str, first: str = "") -> pa.Table:
        result = self.folder / f"{uuid.uuid4()}.parquet"
        self.run(f"{first} COPY ({query}) TO '{result}'")
        return pq.read_table(result)

    def rows(self, query: str, first: str = "") -> Rows:
        return as_rows(self.table(query, first))


def both_read(spark: Spark, us: Command, query: str) -> Rows:
    rows = spark.rows(query)
    assert us.rows(query) == rows
    return rows
