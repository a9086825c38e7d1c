SELECT total_log_size_in_bytes AS total, used_log_space_in_bytes AS used FROM sys.dm_db_log_space_usage;
