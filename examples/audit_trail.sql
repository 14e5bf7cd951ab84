-- An audit trail. An event may be sent again, but never with other values.
-- From the repository root: insert-new -f examples/audit_trail.sql
-- The counts below are those of a first run. A later run skips every row.

-- Store one of identical copies, and fail on copies that differ.
SET insert_new.duplicates = 'distinct';
-- Fail on a stored event that comes back changed.
SET insert_new.conflicts = 'reject';
-- The load time differs on every delivery, so leave it out of both comparisons.
SET insert_new.ignore_columns = 'loaded_at';
-- Every event needs an id.
SET insert_new.null_keys = 'reject';

-- The first delivery has e-002 twice: 3 inserted, 1 skipped.
INSERT NEW INTO './examples/lake/audit_trail' KEYS (event_id)
SELECT event_id, happened_at, service, action, CAST(amount AS DECIMAL(12, 2)) AS amount, now() AS loaded_at
FROM './examples/data/audit_events.csv';

-- The second repeats e-003 unchanged: 1 inserted, 1 skipped. Values take the table's types.
INSERT NEW INTO './examples/lake/audit_trail' KEYS (event_id)
SELECT *, now() AS loaded_at FROM './examples/data/audit_resend.csv';

SELECT * EXCEPT (loaded_at) FROM './examples/lake/audit_trail' ORDER BY event_id;

-- audit_trail_conflict.sql shows a resend that is rejected.
