-- Capture waits for these, and meanwhile its scans look as if there were nothing to read.
SELECT 1 AS found FROM sys.dm_hadr_database_replica_states
WHERE database_id = DB_ID() AND (is_suspended = 1 OR synchronization_state_desc = N'NOT SYNCHRONIZING');
