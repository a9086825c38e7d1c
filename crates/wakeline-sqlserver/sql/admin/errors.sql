-- 22903 only says that another connection was scanning.
SELECT TOP (1) entry_time, error_number, error_message FROM sys.dm_cdc_errors
WHERE error_number <> 22903 AND error_severity > 10
ORDER BY entry_time DESC, error_number;
