"""Seeded random histories. The two engines take turns to write, and both must then read what a model holds."""

import os
import random

import pytest

FEATURES = [
    "'delta.enableChangeDataFeed' = 'true'",
    "'delta.enableDeletionVectors' = 'true'",
    "'delta.enableRowTracking' = 'true'",
    "'delta.enableInCommitTimestamps' = 'true'",
    "'delta.enableTypeWidening' = 'true'",
    "'delta.checkpointPolicy' = 'v2'",
    "'delta.feature.materializePartitionColumns' = 'supported'",
]
CITIES = ["Oslo", "Zürich", "a b/c%", None]
STEPS = 17
FIRST, LAST = map(int, os.environ.get("SPARK_SEEDS", "0..6").split(".."))


def literal(value):
    return "NULL" if value is None else repr(value)


class History:
    def __init__(self, seed, spark, us, table):
        self.rng = random.Random(seed)
        self.spark, self.us, self.table = spark, us, table
        self.rows = {}
        # The model at each version that a step left, and each step's changes.
        self.versions = {}
        self.changes = []
        self.row_ids = {}
        self.restores = set()
        self.deck = []
        self.features = [
            feature
            for number, feature in enumerate(FEATURES)
            if self.rng.random() < 0.5 or number == seed % len(FEATURES)
        ]
        self.mapping = ["none", "name", "id"][seed % 3]
        properties = [
            *self.features,
            f"'delta.columnMapping.mode' = '{self.mapping}'",
            "'delta.checkpointInterval' = '3'",
        ]
        partitions = self.rng.choice(["", "PARTITIONED BY (city)"])
        (us if seed % 2 else spark).run(
            f"CREATE TABLE {table} (id BIGINT, n INT, city STRING) USING DELTA {partitions} TBLPROPERTIES ({', '.join(properties)})"
        )

    def has(self, word):
        return any(word in feature for feature in self.features)

    def batch(self):
        rows = {id: (self.rng.randrange(100), self.rng.choice(CITIES)) for id in self.rng.sample(range(40), 6)}
        return rows, "VALUES " + ", ".join(f"({id}, {n}, {literal(city)})" for id, (n, city) in rows.items())

    def put(self, id, row):
        """Stores, replaces or, without a row, deletes."""
        old = self.rows.pop(id, None)
        kinds = ("update_preimage", "update_postimage") if old and row else ("delete", "insert")
        self.changes += [(id, image[0], kind) for image, kind in zip((old, row), kinds, strict=True) if image]
        if row:
            self.rows[id] = row
        else:
            self.row_ids.pop(id, None)

    def insert_new(self, engine):
        rows, values = self.batch()
        if engine is self.us:
            engine.run(f"INSERT NEW INTO {self.table} KEYS (id) {values}")
        else:
            engine.run(
                f"MERGE INTO {self.table} t USING (SELECT * FROM {values} v (id, n, city)) s ON t.id = s.id WHEN NOT MATCHED THEN INSERT *"
            )
        for id in rows.keys() - self.rows.keys():
            self.put(id, rows[id])

    def delete(self, engine):
        rest = self.rng.randrange(4)
        engine.run(f"DELETE FROM {self.table} WHERE id % 4 = {rest}")
        for id in [id for id in self.rows if id % 4 == rest]:
            self.put(id, None)

    def update(self, engine):
        least = self.rng.randrange(40)
        engine.run(f"UPDATE {self.table} SET n = n + 1 WHERE id >= {least}")
        for id, (n, city) in [row for row in self.rows.items() if row[0] >= least]:
            self.put(id, (n + 1, city))

    def merge(self, engine):
        rows, values = self.batch()
        engine.run(
            f"MERGE INTO {self.table} t USING (SELECT * FROM ({values}) v (id, n, city)) s ON t.id = s.id"
            " WHEN MATCHED AND s.n < 20 THEN DELETE WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"
            " WHEN NOT MATCHED BY SOURCE AND t.n > 90 THEN UPDATE SET n = 0"
        )
        for id, (n, city) in list(self.rows.items()):
            if id not in rows and n > 90:
                self.put(id, (0, city))
        for id, row in rows.items():
            self.put(id, None if id in self.rows and row[0] < 20 else row)

    def replace(self, engine, statement, is_replaced):
        rows, values = self.batch()
        rows = {id: row for id, row in rows.items() if is_replaced(id)}
        if rows:
            engine.run(
                f"{statement} SELECT * FROM ({values}) v (id, n, city) WHERE id IN ({', '.join(map(str, rows))})"
            )
            for id in [id for id in self.rows if is_replaced(id)]:
                self.put(id, None)
            for id, row in rows.items():
                self.put(id, row)

    def replace_where(self, engine):
        self.replace(engine, f"INSERT INTO {self.table} REPLACE WHERE id < 20", lambda id: id < 20)

    def overwrite(self, engine):
        self.replace(engine, f"INSERT OVERWRITE {self.table}", lambda _: True)

    def optimize(self, engine):
        engine.run(f"OPTIMIZE {self.table}")

    def z_order(self, engine):
        engine.run(f"OPTIMIZE {self.table} ZORDER BY (n, id)")

    def purge(self, engine):
        engine.run(f"REORG TABLE {self.table} APPLY (PURGE)")

    def restore(self, engine):
        version = self.rng.choice(list(self.versions))
        if version == self.version():
            return
        engine.run(f"RESTORE TABLE {self.table} TO VERSION AS OF {version}")
        self.rows = {id: (n, city) for id, n, city in self.versions[version]}
        self.row_ids = {}
        # The feed of a restore is made of whole files, so the model cannot tell it.
        self.restores.add(self.version())

    def version(self):
        return len(self.table.actions("commitInfo")) - 1

    def step(self, number):
        either = [self.insert_new, self.delete, self.update, self.merge, self.optimize]
        ours = [self.replace_where, self.overwrite, self.z_order, self.purge, self.restore]
        if number < 2:
            self.insert_new(self.us if number else self.spark)
        elif number % 3:
            # Dealt like cards, so that a history has each of our statements.
            self.deck = self.deck or self.rng.sample(either + ours, len(either + ours))
            self.deck.pop()(self.us)
        else:
            self.rng.choice(either)(self.spark)
        self.versions[self.version()] = sorted((id, *row) for id, row in self.rows.items())

    def compare(self, version):
        query = f"SELECT id, n, city FROM {self.table} VERSION AS OF {version} ORDER BY id"
        assert self.spark.rows(query) == self.versions[version]
        assert self.us.rows(query) == self.versions[version]

    def compare_row_ids(self):
        row_ids = dict(self.spark.rows(f"SELECT id, _metadata.row_id FROM {self.table}"))
        assert len(set(row_ids.values())) == len(self.rows)
        assert {id: row_ids[id] for id in self.row_ids} == self.row_ids
        self.row_ids = row_ids

    def compare_changes(self):
        query = "SELECT id, n, _change_type, CAST(_commit_version AS INT) FROM table_changes('{}', 0)"
        feed = sorted(self.spark.rows(query.format(self.table)))
        assert sorted(self.us.rows(query.format(self.table.path))) == feed
        assert [row[:3] for row in feed if row[3] not in self.restores] == sorted(self.changes)


@pytest.mark.parametrize("seed", range(FIRST, LAST))
def test_history(spark, us, t, seed):
    history = History(seed, spark, us, t)
    for number in range(STEPS):
        history.step(number)
        if history.has("RowTracking") and number % 3 == 2:
            history.compare_row_ids()
    for version in {*history.rng.sample(list(history.versions), 2), max(history.versions)}:
        history.compare(version)
    if history.has("ChangeDataFeed"):
        history.compare_changes()
