SELECT CASE WHEN log_truncation_holdup_reason = N'REPLICATION' THEN active_log_size_mb END AS megabytes
FROM sys.dm_db_log_stats(DB_ID());
