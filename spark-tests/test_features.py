"""One table feature at a time: one engine writes, the other goes on, and both read the same."""

import json
import random
from datetime import date

import pyarrow.parquet as pq
import pytest
from py4j.protocol import Py4JJavaError
from pyspark.errors import IllegalArgumentException, UnsupportedOperationException

from engines import Refused, both_read

ALL_TYPES = """id INT, y TINYINT, h SMALLINT, l BIGINT, f FLOAT, d DOUBLE, m DECIMAL(10,2), w DECIMAL(38,10), b BOOLEAN,
    s STRING, bin BINARY, dt DATE, ts TIMESTAMP, ntz TIMESTAMP_NTZ, st STRUCT<a INT, b STRING>, ints ARRAY<INT>"""


def all_types_row(id):
    return f"""({id}, {id}, {id}, {id}0000000000, {id}.5, {id}.1, {id}.25, {id}2345678901234567890.0123456789, true,
        '{id} Zürich {"x" * 40}', X'0{id}ff', DATE '202{id}-01-04', TIMESTAMP '2026-01-0{id} 23:30:45.123456',
        TIMESTAMP '2026-01-0{id} 01:02:03.000999', named_struct('a', {id}, 'b', 'x'), NULL)"""


@pytest.mark.parametrize("creator", ["spark", "us"])
def test_rows_statistics_history_feed_and_row_ids(spark, us, t, creator):
    properties = "'delta.enableChangeDataFeed' = 'true', 'delta.enableRowTracking' = 'true'"
    (spark if creator == "spark" else us).run(
        f"CREATE TABLE {t} ({ALL_TYPES}) USING DELTA TBLPROPERTIES ({properties})"
    )
    spark.run(f"INSERT INTO {t} VALUES {all_types_row(1)}")
    us.run(f"INSERT NEW INTO {t} KEYS (id) VALUES {all_types_row(1)}, {all_types_row(2)}, {all_types_row(3)}")
    spark.run(f"INSERT INTO {t} VALUES {all_types_row(4)}")

    rows = both_read(spark, us, f"SELECT * FROM {t} ORDER BY id")
    assert [row[0] for row in rows] == [1, 2, 3, 4]
    assert spark.rows(f"SELECT _metadata.row_id, _metadata.row_commit_version FROM {t} ORDER BY id") == [
        (0, 1),
        (1, 2),
        (2, 2),
        (3, 3),
    ]
    history = sorted(
        (commit.version, commit.operation) for commit in spark.session.sql(f"DESCRIBE HISTORY {t}").collect()
    )
    assert us.rows(f"SELECT version, operation FROM (DESCRIBE HISTORY {t}) ORDER BY version") == history
    assert history[2] == (2, "INSERT NEW")
    feed = "SELECT id, _change_type, CAST(_commit_version AS INT) FROM table_changes('{}', 2) ORDER BY id"
    assert (
        spark.rows(feed.format(t))
        == us.rows(feed.format(t.path))
        == [(2, "insert", 2), (3, "insert", 2), (4, "insert", 3)]
    )

    # Spark skips files by our statistics, and answers min and max from them alone.
    compared = ["y", "h", "l", "f", "d", "m", "w", "s", "dt", "ts", "ntz", "st.a"]
    for column in compared:
        values = spark.rows(
            f"SELECT CAST({column} AS STRING), typeof({column}) FROM {t} WHERE id IN (2, 3) ORDER BY id"
        )
        found = spark.session.sql(
            f"SELECT id FROM {t} WHERE " + " OR ".join(f"{column} = CAST('{v}' AS {k})" for v, k in values)
        )
        assert sorted(row.id for row in found.collect()) == [2, 3], column
    assert len(spark.session.sql(f"SELECT * FROM {t} WHERE id = 3").inputFiles()) == 1
    assert spark.rows(f"SELECT count(*), min(l), max(l), max(dt) FROM {t}") == [
        (4, 10**10, 4 * 10**10, date(2024, 1, 4))
    ]


def test_partition_values(spark, us, t):
    spark.run(
        f"CREATE TABLE {t} (id INT, s STRING, ts TIMESTAMP, m DECIMAL(5,2), d DOUBLE) USING DELTA PARTITIONED BY (s, ts, m, d)"
    )
    rows = "({}, 'Zürich a/b=c%', TIMESTAMP '2026-01-04 23:30:45.5', 1.5, 1e10), ({}, NULL, NULL, NULL, NULL)"
    spark.run(f"INSERT INTO {t} VALUES {rows.format(1, 2)}")
    us.run(
        f"INSERT NEW INTO {t} KEYS (s, ts, m, d) VALUES {rows.format(5, 6)}; INSERT INTO {t} VALUES {rows.format(3, 4)}"
    )
    stored = both_read(spark, us, f"SELECT * FROM {t} ORDER BY id")
    assert [row[0] for row in stored] == [1, 2, 3, 4]
    assert [row[1:] for row in stored[:2]] == [row[1:] for row in stored[2:]]


def test_properties_in_any_letter_case(spark, us, t):
    names = ["enableChangeDataFeed", "enableInCommitTimestamps", "appendOnly"]
    properties = ", ".join(f"'delta.{name}' = 'True'" for name in names)
    spark.run(
        f"CREATE TABLE {t} (id INT, s STRING) USING DELTA"
        f" TBLPROPERTIES ({properties}, 'delta.columnMapping.mode' = 'Name', 'delta.checkpointInterval' = '2')",
        f"INSERT INTO {t} VALUES (1, 'a')",
    )
    assert us.run(f"INSERT NEW INTO {t} KEYS (id) VALUES (1, 'x'), (2, 'b')").count("warning") == 0
    assert both_read(spark, us, f"SELECT * FROM {t} ORDER BY id") == [(1, "a"), (2, "b")]
    assert (
        spark.rows(f"SELECT id FROM table_changes('{t}', 2)")
        == us.rows(f"SELECT id FROM table_changes('{t.path}', 2)")
        == [(2,)]
    )
    assert "inCommitTimestamp" in t.actions("commitInfo", 2)[0]
    checkpoint = pq.read_table(t.path / f"_delta_log/{2:020}.checkpoint.parquet")
    assert ("delta.columnMapping.mode", "Name") in checkpoint["metaData"].drop_null().to_pylist()[0]["configuration"]
    with pytest.raises(Refused, match="append-only"):
        us.run(f"INSERT OVERWRITE {t} VALUES (3, 'c')")


PROPERTY_VALUES = {
    "deletedFileRetentionDuration": [
        *[
            "30 days",
            "interval 1 week 6 days",
            "INTERVAL 2 Weeks",
            " 1 day -2 hours ",
            "+ 3 hour",
            "1.5 seconds",
            "0 months 1 day",
        ],
        *["1 month", "1.5 days", "-1 day", "7", "7days", "interval", "", "1 nanosecond", "one day"],
    ],
    "checkpointInterval": ["10", "+10", "0", "-1", " 10", "1e2", "2147483648"],
    "dataSkippingNumIndexedCols": ["-1", "0", "-2", "many"],
    "appendOnly": ["TRUE", "false", "yes", "1", " true"],
    "columnMapping.mode": ["Name", "ID", "none", "names"],
    "isolationLevel": ["serializable", "strict"],
}


@pytest.mark.parametrize("name", PROPERTY_VALUES)
def test_we_set_just_the_values_that_spark_reads(spark, us, name):
    delta = spark.session._jvm.org.apache.spark.sql.delta
    configs = getattr(getattr(delta, "DeltaConfigs$"), "MODULE$")
    config = configs.getAllConfigs().apply(name.lower())
    for number, value in enumerate(PROPERTY_VALUES[name]):
        try:
            config.apply(value)
        except (IllegalArgumentException, UnsupportedOperationException, Py4JJavaError):
            with pytest.raises(Refused, match=name):
                us.run(f"CREATE TABLE './t{number}' (id INT) USING DELTA TBLPROPERTIES ('delta.{name}' = '{value}')")
            continue
        us.run(f"CREATE TABLE './t{number}' (id INT) USING DELTA TBLPROPERTIES ('delta.{name}' = '{value}')")
        if name.endswith("Duration"):
            hours = configs.getMilliSeconds(config.fromString().apply(value)) / 3_600_000
            with pytest.raises(Refused, match="retention is") as refusal:
                us.run(f"VACUUM './t{number}' RETAIN 0 HOURS")
            assert float(str(refusal.value).split("retention is ")[1].split()[0]) == pytest.approx(hours)


@pytest.mark.parametrize(
    "physical_type, zone",
    [
        ("INT96", "UTC"),
        ("INT96", "America/Los_Angeles"),
        ("TIMESTAMP_MICROS", "Europe/Dublin"),
        ("TIMESTAMP_MICROS", "Asia/Kolkata"),
        ("TIMESTAMP_MICROS", "PST"),
    ],
)
def test_legacy_calendar(spark, us, t, physical_type, zone):
    rng = random.Random(5)
    days = [-719_162, -354_226, -141_437, -141_427, -141_426, -25_568, -25_567, 20_000] + [
        rng.randint(-719_000, -20_000) for _ in range(300)
    ]
    values = ", ".join(f"({id}, {day}, {day * 86_400 + rng.randrange(86_400)})" for id, day in enumerate(days))
    settings = {
        "spark.sql.parquet.datetimeRebaseModeInWrite": "LEGACY",
        "spark.sql.parquet.int96RebaseModeInWrite": "LEGACY",
        "spark.sql.parquet.outputTimestampType": physical_type,
        "spark.sql.session.timeZone": zone,
    }
    with spark.settings(settings):
        spark.run(f"""CREATE TABLE {t} USING DELTA AS
            SELECT id, d, ts, array(named_struct('d', d, 'ts', ts)) AS nested, CAST(d AS TIMESTAMP_NTZ) AS ntz
            FROM (SELECT id, date_from_unix_date(day) AS d, timestamp_seconds(second) AS ts FROM VALUES {values} v(id, day, second))""")
    rows = both_read(spark, us, f"SELECT * FROM {t} ORDER BY id")
    assert us.rows(f"SELECT id FROM {t} WHERE d = DATE '0001-01-01'") == [(0,)]

    pq.write_table(spark.table(f"SELECT * FROM {t} WHERE id % 100 = 1"), us.folder / "again.parquet")
    for key in ["d", "ts"]:
        us.run(f"INSERT NEW INTO {t} KEYS ({key}) SELECT * FROM 'again.parquet'")
    assert us.rows(f"SELECT count(*) FROM {t}") == [(len(rows),)]


def test_spark_reads_our_ancient_dates(spark, us, t):
    us.run(f"""CREATE TABLE {t} (d DATE, ts TIMESTAMP) USING DELTA;
        INSERT INTO {t} VALUES ('0001-01-01', '1500-06-01 12:00:00'), ('1582-10-10', '1850-01-01 00:00:00')""")
    assert len(both_read(spark, us, f"SELECT * FROM {t} ORDER BY d")) == 2
    assert spark.rows(f"SELECT count(*) FROM {t} WHERE d = '0001-01-01' AND ts = '1500-06-01 12:00:00'") == [(1,)]


@pytest.mark.parametrize("creator", ["spark", "us"])
def test_char_and_varchar(spark, us, t, creator):
    (spark if creator == "spark" else us).run(f"""CREATE TABLE {t} (k CHAR(4), s STRUCT<n DECIMAL(5,2), a VARCHAR(2)>,
        l ARRAY<STRUCT<c CHAR(2)>>, m MAP<VARCHAR(1), VARCHAR(3)>) USING DELTA""")
    spark.run(f"INSERT INTO {t} (k) VALUES ('a'), ('b   ')")
    us.run(f"INSERT NEW INTO {t} (k) KEYS (k) VALUES ('a   '), ('b'), ('c ')")
    assert spark.rows(f"SELECT k FROM {t} ORDER BY k") == [("a   ",), ("b   ",), ("c   ",)]

    cases = [
        ("s", "named_struct('n', 1.5, 'a', '{}')", "named_struct('n', 1.5, 'a', '{}')", "ab"),
        ("l", "[named_struct('c', '{}')]", "array(named_struct('c', '{}'))", "ab"),
        ("m", "MAP {{'{}': 'v'}}", "map('{}', 'v')", "a"),
        ("m", "MAP {{'k': '{}'}}", "map('k', '{}')", "abc"),
    ]
    for column, ours, theirs, longest in cases:
        us.run(f"INSERT INTO {t} ({column}) SELECT {ours.format(longest)}")
        with pytest.raises(Refused, match="char"):
            us.run(f"INSERT INTO {t} ({column}) SELECT {ours.format(longest + 'x')}")
        with pytest.raises(Exception, match="DELTA_EXCEED_CHAR_VARCHAR_LIMIT"):
            spark.run(f"INSERT INTO {t} ({column}) SELECT {theirs.format(longest + 'x')}")
    assert len(spark.rows(f"SELECT * FROM {t}")) == 7


def test_a_struct_with_a_char_can_gain_fields(spark, us, t):
    spark.run(f"CREATE TABLE {t} (s STRUCT<c CHAR(2), l ARRAY<STRUCT<v VARCHAR(1)>>>) USING DELTA")
    row = "named_struct('c', '{}', 'l', [named_struct('v', 'b', 'n', 1.5)], 'at', DATE '2026-01-04') AS s"
    us.run(f"INSERT WITH SCHEMA EVOLUTION INTO {t} SELECT {row.format('a')}")
    assert spark.rows(f"SELECT s FROM {t}") == [({"c": "a ", "l": [{"v": "b", "n": 1.5}], "at": date(2026, 1, 4)},)]
    with pytest.raises(Refused, match="char"):
        us.run(f"INSERT INTO {t} SELECT {row.format('abc')}")


def test_void_columns(spark, us, t):
    spark.run(f"CREATE TABLE {t} USING DELTA AS SELECT 1 AS id, NULL AS nothing, named_struct('v', NULL, 'a', 1) AS st")
    us.run(f"INSERT NEW INTO {t} KEYS (id) SELECT 2 AS id, NULL AS nothing, named_struct('a', 2) AS st")
    assert both_read(spark, us, f"SELECT id, st.a FROM {t} ORDER BY id") == [(1, 1), (2, 2)]
    assert us.rows(f"SELECT count(*) FROM {t} WHERE nothing IS NULL AND st.v IS NULL") == [(2,)]
    written = pq.read_schema(t.path / t.actions("add", 1)[0]["path"])
    assert (written.names, [field.name for field in written.field("st").type]) == (["id", "st"], ["a"])
    with pytest.raises(Refused, match="nothing"):
        us.run(f"INSERT INTO {t} (id, nothing) VALUES (3, 'text')")


def test_names_that_need_column_mapping(spark, us, t):
    assert "column mapping" in us.run("""INSERT NEW INTO './plain' KEYS (id) SELECT 1 AS id, 2 AS "a b" """)
    with pytest.raises(Exception, match="DELTA_INVALID_CHARACTERS"):
        spark.run(
            f"INSERT INTO delta.`{us.folder}/plain` VALUES (2, 2)",
            f"ALTER TABLE delta.`{us.folder}/plain` ADD COLUMN c INT",
        )
    advised = (
        f"""CREATE TABLE {t} (id INT, "a b" INT) USING DELTA TBLPROPERTIES ('delta.columnMapping.mode' = 'name')"""
    )
    assert "column mapping" not in us.run(f"{advised}; INSERT INTO {t} VALUES (1, 2)")
    spark.run(f"INSERT INTO {t} VALUES (3, 4)", f"ALTER TABLE {t} ADD COLUMN c INT")
    assert both_read(spark, us, f"SELECT * FROM {t} ORDER BY id") == [(1, 2, None), (3, 4, None)]


def test_our_checkpoint_leaves_no_stale_checksum(spark, us, t):
    spark.run(
        f"CREATE TABLE {t} (id INT) USING DELTA TBLPROPERTIES ('delta.checkpointInterval' = '1')",
        f"INSERT INTO {t} VALUES (1)",
    )
    assert (t.path / "_delta_log/._last_checkpoint.crc").exists()
    us.run(f"INSERT INTO {t} VALUES (2)")
    # Hadoop verifies the checksum as it reads.
    jvm = spark.session._jvm
    hint = jvm.org.apache.hadoop.fs.Path(f"file:{t.path}/_delta_log/_last_checkpoint")
    stream = hint.getFileSystem(spark.session._jsc.hadoopConfiguration()).open(hint)
    assert json.loads(bytes(stream.readAllBytes()))["version"] == 2
    assert both_read(spark, us, f"SELECT id FROM {t} ORDER BY id") == [(1,), (2,)]


@pytest.mark.parametrize("creator", ["spark", "us"])
def test_identity_default_and_generated_columns(spark, us, t, creator):
    (spark if creator == "spark" else us).run(f"""CREATE TABLE {t} (
        k INT, up BIGINT GENERATED ALWAYS AS IDENTITY, down BIGINT GENERATED BY DEFAULT AS IDENTITY (START WITH 10 INCREMENT BY -3),
        note STRING DEFAULT 'none', price DECIMAL(5,2) DEFAULT 1, seen TIMESTAMP DEFAULT current_timestamp(),
        label STRING GENERATED ALWAYS AS (concat('#', lpad(k, 3, '0')))
        ) USING DELTA TBLPROPERTIES ('delta.feature.allowColumnDefaults' = 'supported')""")
    us.run(f"INSERT NEW INTO {t} (k) KEYS (k) VALUES (1), (2)")
    spark.run(f"INSERT INTO {t} (k) VALUES (3)")
    us.run(f"INSERT NEW INTO {t} (k) KEYS (k) VALUES (3), (4); INSERT INTO {t} (k, note) VALUES (5, DEFAULT)")
    spark.run(f"INSERT INTO {t} (k) VALUES (6)", f"ALTER TABLE {t} ADD COLUMN more INT")
    rows = both_read(spark, us, f"SELECT k, up, down, note, price, label, seen IS NOT NULL FROM {t} ORDER BY k")
    assert rows == [(k, k, 13 - 3 * k, "none", 1, f"#00{k}", True) for k in range(1, 7)]


def test_identity_values_stay_unique_in_a_race(spark, us, t):
    spark.run(f"CREATE TABLE {t} (k BIGINT, id BIGINT GENERATED ALWAYS AS IDENTITY) USING DELTA")
    loads = [f"INSERT NEW INTO {t} (k) KEYS (k) SELECT * FROM range({50 * n}, {50 * n + 100})" for n in range(4)]
    appends = [f"INSERT INTO {t} (k) SELECT * FROM range({1000 * n}, {1000 * n + 25})" for n in (1, 2)]
    for process in [us.start(sql) for sql in loads + appends]:
        assert process.wait() == 0, process.stderr.read()
    spark.run(f"INSERT INTO {t} (k) VALUES (-1)")
    assert both_read(spark, us, f"SELECT id FROM {t} ORDER BY id") == [(id,) for id in range(1, 302)]


def test_checkpoint_protection(spark, us, t):
    spark.run(
        f"CREATE TABLE {t} (id INT) USING DELTA TBLPROPERTIES ('delta.enableDeletionVectors' = 'true', 'delta.checkpointInterval' = '2')",
        f"INSERT INTO {t} VALUES (1), (2)",
        f"DELETE FROM {t} WHERE id = 2",
        f"ALTER TABLE {t} DROP FEATURE deletionVectors",
    )
    assert "checkpointProtection" in t.actions("protocol")[-1]["writerFeatures"]
    before = set(t.path.glob("_delta_log/0*"))
    assert "warning" not in us.run(
        f"INSERT NEW INTO {t} KEYS (id) VALUES (1), (2); INSERT INTO {t} VALUES (3); VACUUM {t}"
    )
    after = set(t.path.glob("_delta_log/0*"))
    assert before < after and any("checkpoint" in file.name for file in after - before)
    assert both_read(spark, us, f"SELECT id FROM {t} ORDER BY id") == [(1,), (2,), (3,)]


def test_materialized_partition_columns(spark, us, t):
    spark.run(
        f"CREATE TABLE {t} (p STRING, id INT) USING DELTA PARTITIONED BY (p)"
        " TBLPROPERTIES ('delta.feature.materializePartitionColumns' = 'supported')",
        f"INSERT INTO {t} VALUES ('a', 1)",
    )
    us.run(f"INSERT NEW INTO {t} KEYS (p, id) VALUES ('a', 1), ('b', 2)")
    assert both_read(spark, us, f"SELECT * FROM {t} ORDER BY id") == [("a", 1), ("b", 2)]
    files = [pq.ParquetFile(t.path / add["path"]).read().to_pylist() for add in t.actions("add")]
    assert files == [[{"id": 1, "p": "a"}], [{"id": 2, "p": "b"}]]


@pytest.mark.parametrize("mapping", ["none", "name"])
def test_variant_column_that_the_load_leaves_out(spark, us, t, mapping):
    spark.run(
        f"CREATE TABLE {t} (id INT, v VARIANT, vs ARRAY<VARIANT>) USING DELTA"
        f" TBLPROPERTIES ('delta.columnMapping.mode' = '{mapping}', 'delta.checkpointInterval' = '2')",
        f"""INSERT INTO {t} SELECT 1, parse_json('{{"a":1}}'), array(parse_json('2'))""",
    )
    assert "warning" not in us.run(f"INSERT NEW INTO {t} (id) KEYS (id) VALUES (1), (2)")
    assert spark.rows(f"SELECT id, to_json(v), to_json(vs) FROM {t} ORDER BY id") == [
        (1, '{"a":1}', "[2]"),
        (2, None, None),
    ]
    assert spark.rows(f"SELECT id FROM {t} WHERE v IS NULL") == us.rows(f"SELECT id FROM {t} WHERE v IS NULL") == [(2,)]
    with pytest.raises(Refused, match="variant"):
        us.run(f"INSERT INTO {t} (id, v) VALUES (3, 'text')")
