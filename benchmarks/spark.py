"""Spark with Delta, in one warm process."""

import os
import subprocess
from pathlib import Path


class Spark:
    """Spark's own SQL shell would also start Hive, so a few lines of Python stand in for it."""

    SHELL = """
import sys, time
from pyspark.sql import SparkSession
spark = SparkSession.builder.config(map=dict(setting.split("=", 1) for setting in sys.argv[1:])).getOrCreate()
for sql in sys.stdin:
    start = time.perf_counter()
    spark.sql(sql).collect()
    print(time.perf_counter() - start, flush=True)
"""

    def __init__(self, folder: Path, data: Path) -> None:
        jars = [*folder.glob("jars/delta-*.jar"), *folder.glob("jars/unitycatalog-*.jar")]
        settings = [
            "spark.master=local[*]",
            "spark.driver.host=127.0.0.1",
            "spark.driver.bindAddress=127.0.0.1",
            "spark.driver.memory=8g",
            f"spark.driver.extraClassPath={os.pathsep.join(map(str, jars))}",
            "spark.ui.enabled=false",
            "spark.ui.showConsoleProgress=false",
            "spark.log.level=OFF",
            "spark.sql.extensions=io.delta.sql.DeltaSparkSessionExtension",
            "spark.sql.catalog.spark_catalog=org.apache.spark.sql.delta.catalog.DeltaCatalog",
            f"spark.sql.shuffle.partitions={os.cpu_count()}",
            f"spark.databricks.delta.snapshotPartitions={os.cpu_count()}",
        ]
        command = [str(folder / "venv/bin/python"), "-c", self.SHELL, *settings]
        self.process = subprocess.Popen(command, cwd=data, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        # Its start takes both cores for seconds, and would slow whichever tool is timed first.
        self.run("SELECT 1")

    def run(self, sql: str) -> float:
        assert self.process.stdin and self.process.stdout
        print(sql, file=self.process.stdin, flush=True)
        return float(self.process.stdout.readline())
