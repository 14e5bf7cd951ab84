-- A tour of INSERT NEW, which runs in any folder: insert-new -f tour.sql
-- The counts below are those of a first run. A later run skips every row.

-- Two daily exports. A real one is a file: SELECT * FROM 'monday.csv'.
CREATE VIEW monday (trip_id, day, station, minutes) AS VALUES
    (101, DATE '2026-03-02', 'Harbour', 12),
    (102, DATE '2026-03-02', 'Old Mill', 7),
    (103, DATE '2026-03-02', 'Harbour', 31),
    (104, DATE '2026-03-02', 'Market', 18);
CREATE VIEW tuesday (trip_id, day, station, minutes) AS VALUES
    (103, DATE '2026-03-02', 'Harbour', 31),
    (104, DATE '2026-03-02', 'Market', 19),
    (105, DATE '2026-03-03', 'Market', 9),
    (106, DATE '2026-03-03', 'Old Mill', 22),
    (107, DATE '2026-03-03', 'Harbour', 14);

-- A load. The table does not exist yet, so this creates it: 4 inserted.
INSERT NEW INTO './examples/lake/trips' KEYS (trip_id) PARTITIONED BY (day) SELECT * FROM monday;

-- The same load again adds nothing and makes no commit: 4 skipped, and the same version.
INSERT NEW INTO './examples/lake/trips' KEYS (trip_id) SELECT * FROM monday;

-- The next export overlaps the first: 3 inserted, 2 skipped.
-- It gives trip 104 another length, but the first write of a key wins.
INSERT NEW INTO './examples/lake/trips' KEYS (trip_id) SELECT * FROM tuesday;

-- The result is an ordinary Delta table, with each of the 7 trips once.
SELECT * FROM './examples/lake/trips' ORDER BY trip_id;
