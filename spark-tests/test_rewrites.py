"""Statements that change stored rows or files: we run them, and Spark reads the result and goes on."""

import json

import pytest

from engines import Table, both_read

MODERN = (
    "'delta.enableChangeDataFeed' = 'true', 'delta.enableRowTracking' = 'true',"
    " 'delta.enableInCommitTimestamps' = 'true', 'delta.columnMapping.mode' = 'name'"
)
STATEMENTS = [
    "UPDATE {} SET n = n WHERE id = 1",
    "UPDATE {} SET n = n + 1, city = 'Oslo' WHERE id IN (2, 3)",
    "DELETE FROM {} WHERE id = 4",
    (
        "MERGE INTO {} t USING (SELECT * FROM (VALUES (5, 0), (6, 1), (50, 2)) v (id, n)) s ON t.id = s.id"
        " WHEN MATCHED AND s.n = 0 THEN DELETE WHEN MATCHED THEN UPDATE SET n = s.n"
        " WHEN NOT MATCHED THEN INSERT (id, n, city) VALUES (s.id, s.n, 'Zürich')"
    ),
    "INSERT INTO {} REPLACE WHERE id = 7 SELECT 7, 70, 'a b'",
    "DELETE FROM {} WHERE city = 'a b'",
]


@pytest.mark.parametrize("vectors", ["true", "false"])
def test_the_feed_and_row_versions_are_those_of_sparks_own_run(spark, us, tmp_path, vectors):
    ours, theirs = Table(tmp_path / "ours"), Table(tmp_path / "theirs")
    for table in ours, theirs:
        spark.run(
            f"CREATE TABLE {table} (id INT, n INT, city STRING) USING DELTA PARTITIONED BY (city)"
            f" TBLPROPERTIES ({MODERN}, 'delta.enableDeletionVectors' = '{vectors}')",
            f"INSERT INTO {table} SELECT id, 10, if(id % 2 = 0, 'Zürich', 'Bern') FROM range(0, 12, 1, 1)",
        )
    row_ids = f"SELECT id, _metadata.row_id FROM {ours} WHERE id < 50"
    before = dict(spark.rows(row_ids))
    us.run(";".join(statement.format(ours) for statement in STATEMENTS))
    spark.run(*(statement.format(theirs) for statement in STATEMENTS))
    us.run(f"REORG TABLE {ours} APPLY (PURGE); OPTIMIZE {ours}")

    rows = "SELECT *, _metadata.row_commit_version FROM {} ORDER BY id"
    assert spark.rows(rows.format(ours)) == spark.rows(rows.format(theirs))
    assert dict(spark.rows(row_ids)) == {id: row_id for id, row_id in before.items() if id not in (4, 5, 7)}
    feed = (
        "SELECT id, n, city, _change_type, CAST(_commit_version AS INT) v FROM table_changes('{}', 1) ORDER BY v, id, 4"
    )
    assert spark.rows(feed.format(ours)) == us.rows(feed.format(ours.path)) == spark.rows(feed.format(theirs))
    assert any("deletionVector" in add for add in ours.actions("add")) == (vectors == "true")
    assert spark.session.sql(f"DESCRIBE DETAIL {ours}").first().numFiles == 3


@pytest.mark.parametrize("creator", ["spark", "us"])
def test_clustering(spark, us, t, creator):
    (spark if creator == "spark" else us).run(
        f"CREATE TABLE {t} (id INT, n INT) USING DELTA CLUSTER BY (n) TBLPROPERTIES ({MODERN})"
    )
    spark.run(f"INSERT INTO {t} VALUES (1, 30), (2, 20)")
    us.run(f"INSERT INTO {t} VALUES (3, 10); OPTIMIZE {t}; ALTER TABLE {t} CLUSTER BY (id, n)")
    assert both_read(spark, us, f"SELECT id FROM {t}") == [(3,), (2,), (1,)]
    assert spark.session.sql(f"DESCRIBE DETAIL {t}").first().clusteringColumns == ["id", "n"]
    spark.run(f"INSERT INTO {t} VALUES (4, 0)", f"INSERT INTO {t} VALUES (5, 0)", f"OPTIMIZE {t}")
    us.run(f"OPTIMIZE {t} FULL; ALTER TABLE {t} CLUSTER BY NONE")
    assert both_read(spark, us, f"SELECT count(*), CAST(sum(n) AS INT) FROM {t}") == [(5, 60)]
    detail = spark.session.sql(f"DESCRIBE DETAIL {t}").first()
    assert (detail.numFiles, detail.clusteringColumns) == (1, [])


def test_renamed_and_dropped_columns(spark, us, t):
    spark.run(
        f"CREATE TABLE {t} (id INT, secret STRING, s STRUCT<a INT, b INT>, city STRING) USING DELTA"
        f" PARTITIONED BY (city) TBLPROPERTIES ({MODERN})",
        f"INSERT INTO {t} VALUES (1, 'x', named_struct('a', 2, 'b', 3), 'Oslo')",
    )
    changes = ["RENAME COLUMN city TO town", "RENAME COLUMN s.a TO c", "DROP COLUMN s.b", "DROP COLUMN secret"]
    us.run("".join(f"ALTER TABLE {t} {change};" for change in [*changes, "ADD COLUMN secret STRING"]))
    query = f"SELECT id, s, town, secret FROM {t} ORDER BY id"
    assert both_read(spark, us, query) == [(1, {"c": 2}, "Oslo", None)]
    us.run(f"REORG TABLE {t} APPLY (PURGE)")
    assert t.actions("commitInfo")[-1]["operation"] == "REORG"
    spark.run(f"UPDATE {t} SET secret = 'y'")
    assert both_read(spark, us, query) == [(1, {"c": 2}, "Oslo", "y")]


@pytest.mark.parametrize("vectors", ["true", "false"])
def test_a_shallow_clone_changes_and_its_source_does_not(spark, us, t, tmp_path, vectors):
    source = Table(tmp_path / "the source")
    spark.run(
        f"CREATE TABLE {source} USING DELTA PARTITIONED BY (city) TBLPROPERTIES ('delta.enableDeletionVectors' = '{vectors}',"
        " 'delta.enableChangeDataFeed' = 'true')"
        " AS SELECT id, 0 n, 'Zürich' city FROM range(0, 5, 1, 1)",
        f"DELETE FROM {source} WHERE id = 0",
        f"CREATE TABLE {t} SHALLOW CLONE {source}",
    )
    us.run(f"DELETE FROM {t} WHERE id = 1; UPDATE {t} SET n = 1 WHERE id = 2; OPTIMIZE {t}")
    assert both_read(spark, us, f"SELECT id, n FROM {t} ORDER BY id") == [(2, 1), (3, 0), (4, 0)]
    feed = "SELECT id, _change_type FROM table_changes('{}', 1) ORDER BY 1, 2"
    changes = [(1, "delete"), (2, "update_postimage"), (2, "update_preimage")]
    assert spark.rows(feed.format(t)) == us.rows(feed.format(t.path)) == changes
    us.run(f"ALTER TABLE {t} SET TBLPROPERTIES ('delta.deletedFileRetentionDuration' = '0 hours')")
    us.run(f"VACUUM {t}; RESTORE {t} TO VERSION AS OF 0")
    for table in t, source:
        assert both_read(spark, us, f"SELECT id, n FROM {table} ORDER BY id") == [(id, 0) for id in range(1, 5)]


def test_a_variant_survives_the_rewrite_of_its_row(spark, us, t):
    spark.run(
        f"CREATE TABLE {t} (id INT, v VARIANT) USING DELTA TBLPROPERTIES ('delta.enableChangeDataFeed' = 'true')",
        f"""INSERT INTO {t} VALUES (1, parse_json('{{"a": [1, "x"]}}')), (2, parse_json('2.5')), (3, NULL)""",
        f"INSERT INTO {t} VALUES (4, parse_json('true')), (5, parse_json('5'))",
    )
    us.run(f"UPDATE {t} SET id = 10 WHERE id = 1; DELETE FROM {t} WHERE id = 5; OPTIMIZE {t}")
    stored = spark.rows(f"SELECT id, to_json(v) FROM {t} ORDER BY id")
    assert stored == [(2, "2.5"), (3, None), (4, "true"), (10, '{"a":[1,"x"]}')]
    assert spark.rows(f"SELECT to_json(v) FROM table_changes('{t}', 4, 4)") == [("5",)]


def test_generated_identity_default_and_widened_columns(spark, us, t):
    us.run(f"""
        CREATE TABLE {t} (id BIGINT GENERATED ALWAYS AS IDENTITY, n INT, twice INT GENERATED ALWAYS AS (n * 2),
            s STRING DEFAULT 'none', small SMALLINT) USING DELTA
        TBLPROPERTIES ('delta.enableTypeWidening' = 'true', 'delta.feature.allowColumnDefaults' = 'supported');
        INSERT INTO {t} (n, s, small) VALUES (1, 'a', 1), (2, 'b', 2)""")
    spark.run(f"ALTER TABLE {t} ALTER COLUMN small TYPE INT")
    us.run(f"""
        UPDATE {t} SET n = 5, s = DEFAULT, small = 100000 WHERE n = 1;
        MERGE INTO {t} t USING (VALUES (7)) s (n) ON t.n = s.n WHEN NOT MATCHED THEN INSERT (n) VALUES (s.n)""")
    spark.run(f"INSERT INTO {t} (n) VALUES (9)")
    assert both_read(spark, us, f"SELECT * FROM {t} ORDER BY id") == [
        (1, 5, 10, "none", 100000),
        (2, 2, 4, "b", 2),
        (3, 7, 14, "none", None),
        (4, 9, 18, "none", None),
    ]


def test_show_describes_the_table_as_spark_does(spark, us, t, tmp_path):
    spark.run(
        f"CREATE TABLE {t} (id BIGINT NOT NULL COMMENT 'the key', `a b` VARCHAR(3), at TIMESTAMP_NTZ,"
        f" s STRUCT<m: MAP<STRING, ARRAY<DECIMAL(5,2)>>>) USING DELTA CLUSTER BY (id) TBLPROPERTIES ({MODERN}, 'team' = 'x')",
        f"ALTER TABLE {t} ADD CONSTRAINT positive CHECK (id > 0)",
    )
    theirs = dict(spark.rows(f"SHOW TBLPROPERTIES {t}"))
    assert json.loads(theirs.pop("clusteringColumns")) == [["id"]]
    assert dict(us.printed(f"SHOW TBLPROPERTIES {t}")) == theirs

    copy = Table(tmp_path / "copy")
    [(*_, definition)] = us.printed(f"SHOW CREATE TABLE {t}")
    spark.run(*definition.replace(str(t), str(copy)).split(";"))
    assert spark.session.table(str(copy)).schema == spark.session.table(str(t)).schema
    assert us.printed(f"SHOW CREATE TABLE {copy}")[0][-1] == definition.replace(str(t), str(copy))
