SELECT recovery_fork_guid AS fork FROM sys.database_recovery_status WHERE database_id = DB_ID();
