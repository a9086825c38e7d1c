SELECT TOP (1) entry_time, error_number, error_message FROM sys.dm_cdc_errors ORDER BY entry_time DESC, error_number;
