-- A resend that changes a stored event. This script is meant to fail, with exit status 1.
-- From the repository root, after audit_trail.sql: insert-new -f examples/audit_trail_conflict.sql

-- The refund e-003 was 15.50 and now claims 155.00. The error shows both amounts, and nothing is
-- committed, not even the new event e-005.
-- schema_evolution = 'reject' keeps this script from creating the table if it is run first.
INSERT NEW INTO './examples/lake/audit_trail' KEYS (event_id)
OPTIONS (conflicts = 'reject', ignore_columns = 'loaded_at', schema_evolution = 'reject')
SELECT *, now() AS loaded_at FROM './examples/data/audit_conflict.csv';
