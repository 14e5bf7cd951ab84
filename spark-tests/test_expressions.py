"""Stored expressions give Spark's values, and fail where Spark fails."""

import json
import re
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.errors import AnalysisException
from pyspark.sql import Column
from pyspark.sql.types import ArrayType

from engines import Refused, Table
from sample import sample

HERE = Path(__file__).parent
FAILS = "fails"
# The optimiser would move work out of TryEval, and code generation only costs time here.
AS_WRITTEN = {
    "spark.sql.optimizer.excludedRules": "org.apache.spark.sql.catalyst.optimizer.ConstantFolding",
    "spark.sql.subexpressionElimination.enabled": "false",
    "spark.sql.codegen.wholeStage": "false",
    "spark.sql.codegen.factoryMode": "NO_CODEGEN",
    "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
}


def read_groups():
    groups = {}
    for line in (HERE / "expressions.txt").read_text().splitlines():
        if heading := re.fullmatch(r"\[(\w+)]", line):
            lines = groups.setdefault(heading[1], [])
        elif line and not line.startswith("#"):
            lines.append(line)
    return groups


GROUPS = read_groups()


def comparable(array):
    """Python has no year 0, and takes -0.0 for 0.0."""
    if pa.types.is_temporal(array.type):
        array = array.cast(pa.int32() if pa.types.is_date(array.type) else pa.int64())
    return [repr(value) for value in array.to_pylist()]


def spark_results(spark, rows, expressions):
    """Each expression's type, and its value on each row."""
    jvm = spark.session._jvm
    parser = spark.session._jsparkSession.sessionState().sqlParser()

    def attempt(sql):
        # TryEval gives NULL for an error, and the array tells that from a NULL value.
        # The CASE lets it be NULL, which Spark wrongly rules out for array(1, 2)[n].
        wrapped = parser.parseExpression(f"array(CASE WHEN id >= 0 THEN {sql} END)")
        tried = jvm.org.apache.spark.sql.catalyst.expressions.TryEval(wrapped)
        return Column(jvm.org.apache.spark.sql.classic.ExpressionUtils.column(tried))

    frame = rows.select([attempt(sql).alias(f"c{number}") for number, sql in enumerate(expressions)])

    with tempfile.TemporaryDirectory() as folder:
        frame.write.parquet(f"{folder}/results")
        columns = pq.read_table(f"{folder}/results").columns
    for field, column in zip(frame.schema, columns, strict=True):
        values = iter(comparable(column.combine_chunks().flatten()))
        yield field.dataType.elementType, [next(values) if row.is_valid else FAILS for row in column]


def generated(name, data_type, sql):
    return {"name": name, "type": data_type, "nullable": True, "metadata": {"delta.generationExpression": sql}}


@pytest.mark.parametrize(
    "group, zone",
    [(group, "UTC") for group in GROUPS] + [("times", "America/New_York"), ("times", "Australia/Lord_Howe")],
)
def test_generated_columns_have_sparks_values(spark, us, group, zone):
    given = sample()
    pq.write_table(given, us.folder / "sample.parquet")
    rows = spark.session.read.parquet(str(us.folder / "sample.parquet"))
    expressions = [line.removeprefix("?") for line in GROUPS[group]]
    with spark.settings({**AS_WRITTEN, "spark.sql.session.timeZone": zone}):
        types, values = zip(*spark_results(spark, rows, expressions), strict=True)
        # Storing a value converts it, so its type is compared by way of its hash.
        hashes = [
            "0" if isinstance(kind, ArrayType) else f"hash({sql})" for sql, kind in zip(expressions, types, strict=True)
        ]
        _, hashed = zip(*spark_results(spark, rows, hashes), strict=True)

    script = [f"SET TIME ZONE '{zone}'"]
    for number, sql in enumerate(expressions):
        fields = [
            field for field in rows.schema.jsonValue()["fields"] if re.search(rf"\b{field['name']}\b", f"id {sql}")
        ]
        computed = [generated("value", types[number].jsonValue(), sql), generated("hash", "integer", hashes[number])]
        Table(us.folder / f"t{number}").create_by_hand(fields + computed)
        script.append(
            f"INSERT NEW INTO './t{number}' KEYS (id) OPTIONS (invalid_rows = 'quarantine', quarantine_table = './bad{number}')"
            f" SELECT {', '.join(field['name'] for field in fields)} FROM 'sample.parquet'"
        )
    us.run(";\n".join(script))

    differences = []
    for number, line in enumerate(GROUPS[group]):
        files = list(us.folder.glob(f"t{number}/*.parquet"))
        assert files, f"{line} gave no value at all"
        stored = pq.read_table(files[0])
        ours = dict(
            zip(
                stored["id"].to_pylist(),
                zip(comparable(stored["value"]), comparable(stored["hash"]), strict=True),
                strict=True,
            )
        )
        for row, theirs in enumerate(zip(values[number], hashed[number], strict=True)):
            if ours[row] != theirs if row in ours else theirs[0] != FAILS and not line.startswith("?"):
                inputs = {name: comparable(given[name])[row] for name in stored.column_names[1:-2]}
                differences.append(f"{line} on {inputs}: {ours.get(row, FAILS)}, but Spark {theirs}")
                break
    assert not differences, "\n".join(differences)


def test_no_generated_column_is_created_that_delta_forbids(spark, us, t):
    pq.write_table(sample(), us.folder / "sample.parquet")
    rows = spark.session.read.parquet(str(us.folder / "sample.parquet"))
    jvm = spark.session._jvm.org.apache.spark.sql
    forbidden = []
    for sql in [line.removeprefix("?") for lines in GROUPS.values() for line in lines]:
        kind = rows.selectExpr(sql).schema[0].dataType
        schema = {
            "type": "struct",
            "fields": [*rows.schema.jsonValue()["fields"], generated("g", kind.jsonValue(), sql)],
        }
        try:
            parsed = jvm.types.DataType.fromJson(json.dumps(schema))
            jvm.delta.GeneratedColumn.validateGeneratedColumns(spark.session._jsparkSession, parsed)
        except AnalysisException:
            forbidden.append(f"g {kind.simpleString()} GENERATED ALWAYS AS ({sql})")
    assert len(forbidden) > 10
    for column in forbidden:
        with pytest.raises(Refused, match="g cannot be generated|exists"):
            us.run(f"CREATE TABLE {t} ({rows.schema.toDDL()}, {column}) USING DELTA")


def test_a_constraint_holds_for_a_char_as_spark_reads_it(spark, us, t):
    condition = "c IN ('ab', 'cd') AND c <> 'cd'"
    spark.run(f"CREATE TABLE {t} (c CHAR(4)) USING DELTA", f"ALTER TABLE {t} ADD CONSTRAINT rule CHECK ({condition})")
    us.run(f"INSERT INTO {t} VALUES ('ab'), ('ab  ')")
    with pytest.raises(Refused, match="rule"):
        us.run(f"INSERT INTO {t} VALUES ('cd  ')")
    assert spark.rows(f"SELECT count(*) FROM {t} WHERE {condition}") == [(2,)]


def test_every_admitted_function_is_compared():
    source = (HERE.parent / "crates/delta/src/expression/functions/mod.rs").read_text()
    families = source.split("const FAMILIES")[1].split("\n];")[0]
    admitted = {name for names in re.findall(r'"([^"]*)"', families) for name in re.findall(r"\w+", names)}
    compared = set(re.findall(r"\w+", "\n".join(line for lines in GROUPS.values() for line in lines).lower()))
    documented = set(re.findall(r"`(\w+)`", (HERE.parent / "docs/stored-expressions.md").read_text()))
    assert len(admitted) > 100
    assert admitted - compared == set()
    assert admitted - documented == set()


CONDITIONS = [
    r"s ~ '^\w+$'",
    r"s !~* '^AB'",
    r"regexp_like(s, '\d')",
    r"s LIKE '%\_%'",
    r"s <> 'back\slash' AND s <> 'it''s' AND s <> '${x}'",
    "\"s\" || p <> 'aa'",
    "starts_with(s, 'a') OR strpos(btrim(s), 'b') = 2",
    "k::TEXT = '1' OR k / 2 = 1.5",
    "k IS DISTINCT FROM 1 AND k > 0",
    "substr(s, 0, 2) <> 'Ab'",
    "k IS NULL = (s IS NULL)",
    "k IN (1, 2) IS NOT TRUE",
    "k > - - 1",
]


@pytest.mark.parametrize("condition", CONDITIONS)
def test_spark_reads_our_constraint_as_we_do(spark, us, t, condition):
    pq.write_table(sample().select(["id", "k", "s", "p"]), us.folder / "sample.parquet")
    us.run(f"""
        CREATE TABLE {t} (id INT, k INT, s STRING, p STRING) USING DELTA;
        ALTER TABLE {t} ADD CONSTRAINT rule CHECK ({condition});
        INSERT NEW INTO {t} KEYS (id) OPTIONS (invalid_rows = 'quarantine', quarantine_table = './bad')
        SELECT * FROM 'sample.parquet'""")
    stored = t.actions("metaData")[-1]["configuration"]["delta.constraints.rule"]
    expected = spark.rows(f"SELECT id FROM parquet.`{us.folder}/sample.parquet` WHERE {stored} ORDER BY id")
    assert 0 < len(expected) < sample().num_rows
    assert us.rows(f"SELECT id FROM {t} ORDER BY id") == expected


def test_each_engine_enforces_the_others_constraint(spark, us, t):
    spark.run(
        f"CREATE TABLE {t} (s STRING) USING DELTA", rf"ALTER TABLE {t} ADD CONSTRAINT theirs CHECK (s NOT RLIKE '\d')"
    )
    us.run(rf"ALTER TABLE {t} ADD CONSTRAINT ours CHECK (regexp_like(s, '^\w+$'))")
    # Spark reads its own '\d' as the letter d.
    us.run(f"INSERT INTO {t} VALUES ('a1')")
    spark.run(f"INSERT INTO {t} VALUES ('b2')")
    for value, broken in [("d", "theirs"), ("a b", "ours")]:
        with pytest.raises(Refused, match=broken):
            us.run(f"INSERT INTO {t} VALUES ('{value}')")
        with pytest.raises(Exception, match=f"CHECK constraint {broken}"):
            spark.run(f"INSERT INTO {t} VALUES ('{value}')")
