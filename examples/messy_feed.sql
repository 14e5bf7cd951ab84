-- A messy feed: store the good readings, and set the bad ones aside with the reason.
-- From the repository root: insert-new -f examples/messy_feed.sql
-- The counts below are those of a first run. A later run adds nothing to either table.

-- A query with no rows creates the table, with the types that readings must fit.
INSERT NEW INTO './examples/lake/readings' KEYS (sensor, read_at)
SELECT CAST(NULL AS VARCHAR) AS sensor, CAST(NULL AS TIMESTAMP) AS read_at, CAST(NULL AS DECIMAL(4, 1)) AS celsius
WHERE false;

SET insert_new.duplicates = 'distinct';
SET insert_new.null_keys = 'reject';
SET insert_new.invalid_rows = 'quarantine';
SET insert_new.conflicts = 'quarantine';
SET insert_new.quarantine_table = './examples/lake/readings_quarantine';

-- Do not CAST here: a failed CAST fails the query, while INSERT NEW judges each row on its own.
-- 3 inserted, 1 repeat skipped, 4 quarantined.
INSERT NEW INTO './examples/lake/readings' KEYS (sensor, read_at)
SELECT * FROM './examples/data/readings.csv';

-- A late file mends a bad reading, repeats a good one, and contradicts another:
-- 1 inserted, 1 skipped, 1 quarantined.
INSERT NEW INTO './examples/lake/readings' KEYS (sensor, read_at)
SELECT * FROM './examples/data/readings_late.csv';

SELECT * FROM './examples/lake/readings' ORDER BY sensor, read_at;

SELECT reason, row FROM './examples/lake/readings_quarantine' ORDER BY reason, row;
