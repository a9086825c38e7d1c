-- Capture reads no log that a replica lacks, and meanwhile its scans look empty.
WHILE EXISTS (SELECT 1 FROM sys.dm_hadr_database_replica_states
              WHERE database_id = DB_ID() AND is_local = 0 AND synchronization_state_desc <> N'SYNCHRONIZED'
                AND (synchronization_state_desc <> N'SYNCHRONIZING' OR log_send_queue_size > 0))
BEGIN
    IF SYSUTCDATETIME() > @deadline THROW 50000, N'Capture waits for a replica that is behind, so nothing was changed.', 1;
    WAITFOR DELAY '00:00:00.100';
END;
