SELECT r.replica_server_name AS name,
       CAST(CASE WHEN s.is_suspended = 1 OR s.synchronization_state_desc = N'NOT SYNCHRONIZING'
                 THEN 1 ELSE 0 END AS bit) AS is_stuck,
       CAST(CASE WHEN r.availability_mode_desc = N'ASYNCHRONOUS_COMMIT' THEN 1 ELSE 0 END AS bit) AS is_asynchronous
FROM sys.dm_hadr_database_replica_states AS s
JOIN sys.availability_replicas AS r ON r.replica_id = s.replica_id
WHERE s.database_id = DB_ID() AND s.is_local = 0;
