SELECT start_time, end_time, error_count, tran_count, command_count
FROM sys.dm_cdc_log_scan_sessions
WHERE session_id > 0 AND scan_phase LIKE N'Done%'
ORDER BY session_id DESC;
