-- From 2016 SP2. An LSN names a segment of the log and a block of 512 bytes in it, so sizes turn LSNs into bytes.
SELECT log_end_lsn FROM sys.dm_db_log_stats(DB_ID());
SELECT vlf_sequence_number AS sequence, vlf_size_mb AS megabytes FROM sys.dm_db_log_info(DB_ID()) WHERE vlf_active = 1;
