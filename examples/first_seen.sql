-- A first-seen table: when and where each device first reported.
-- From the repository root: insert-new -f examples/first_seen.sql

-- Within a batch, keep each device's earliest sighting; one without a time loses.
-- RETURNING gives the devices that are new: meter-a and meter-b, and none on a later run.
INSERT NEW INTO './examples/lake/first_seen' KEYS (device)
SEQUENCE BY seen_at OPTIONS (duplicates = 'first')
SELECT * FROM './examples/data/sightings_monday.csv'
RETURNING device AS new_device, seen_at;

-- Across batches the first write wins, so load them oldest first. Only meter-c is new.
INSERT NEW INTO './examples/lake/first_seen' KEYS (device)
SEQUENCE BY seen_at OPTIONS (duplicates = 'first')
SELECT * FROM './examples/data/sightings_tuesday.csv'
RETURNING device AS new_device, seen_at;

SELECT * FROM './examples/lake/first_seen' ORDER BY device;
