SELECT TOP (2) end_time, error_count, tran_count
FROM sys.dm_cdc_log_scan_sessions
WHERE session_id > 0
ORDER BY session_id DESC;

-- The cause of a failed scan is its first error. 22903 only says that another connection was scanning.
SELECT TOP (1) entry_time, error_number, error_message
FROM sys.dm_cdc_errors
WHERE error_number <> 22903 AND error_severity > 10
ORDER BY CASE WHEN error_number BETWEEN 22858 AND 22864 THEN DATEADD(second, -5, entry_time) ELSE entry_time END DESC;
