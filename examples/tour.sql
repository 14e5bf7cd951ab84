-- A tour of INSERT NEW. From the repository root: insert-new -f examples/tour.sql
-- The counts below are those of a first run. A later run skips every row.

-- A load. The table does not exist yet, so this creates it: 4 inserted.
INSERT NEW INTO './examples/lake/trips' KEYS (trip_id) PARTITIONED BY (day)
SELECT * FROM './examples/data/trips_monday.csv';

-- The same load again adds nothing and makes no commit: 4 skipped, and the same version.
INSERT NEW INTO './examples/lake/trips' KEYS (trip_id)
SELECT * FROM './examples/data/trips_monday.csv';

-- The next export overlaps the first: 3 inserted, 2 skipped.
-- It gives trip 104 another length, but the first write of a key wins.
INSERT NEW INTO './examples/lake/trips' KEYS (trip_id)
SELECT * FROM './examples/data/trips_tuesday.csv';

-- The result is an ordinary Delta table, with each of the 7 trips once.
SELECT * FROM './examples/lake/trips' ORDER BY trip_id;
