-- Runs DDL that CDC forbids. Any failure, or a wait of over a minute, leaves everything as it was.
SET XACT_ABORT ON;
DECLARE @deadline datetime2 = DATEADD(second, 60, SYSUTCDATETIME()), @locked datetime, @scanned datetime;
DECLARE @first_head binary(10), @one int, @message nvarchar(2048), @column_id int = 0, @name sysname, @columns nvarchar(max);
BEGIN TRANSACTION;

-- Block writers.
SELECT TOP (1) @one = 1 FROM [{table}] WITH (TABLOCKX, HOLDLOCK);
/*{replicas}*/
SET @locked = DATEADD(millisecond, 4, GETDATE());
SELECT @first_head = ISNULL(MAX(start_lsn), 0x) FROM cdc.lsn_time_mapping;

-- Wait until capture has stored a later commit, or a scan that began later has found nothing.
WHILE NOT EXISTS (SELECT 1 FROM cdc.lsn_time_mapping WHERE start_lsn > @first_head AND tran_end_time > @locked AND tran_end_time <= GETDATE())
  AND NOT EXISTS (SELECT 1 FROM sys.dm_cdc_log_scan_sessions
                  WHERE session_id > 0 AND scan_phase LIKE N'Done%' AND tran_count = 0 AND error_count = 0
                    AND (start_time > @locked OR end_time > @scanned) AND end_time <= GETDATE())
BEGIN
    IF SYSUTCDATETIME() > @deadline THROW 50000, N'Capture did not catch up within a minute, so nothing was changed.', 1;
    IF @scanned IS NULL
        SELECT @scanned = MAX(end_time) FROM sys.dm_cdc_log_scan_sessions
        WHERE session_id > 0 AND end_time > @locked AND end_time <= GETDATE();
    WAITFOR DELAY '00:00:00.100';
END;

-- Wait until every consumer has read the last change.
SELECT @replaced_lsn = MAX([__$start_lsn]) FROM [{changes}];
IF @replaced_lsn IS NULL
    SELECT @replaced_lsn = ISNULL(sys.fn_cdc_decrement_lsn(start_lsn), 0x) FROM cdc.change_tables WHERE object_id = @replaced_id;
WHILE 1 = 1
BEGIN
    SET @message = NULL;
    SELECT @message = N'Consumer ' + REPLACE(name, N'%', N'%%') + N' has unread changes, so nothing was changed. Let it run, and try again.'
    FROM wakeline.consumers
    WHERE lsn < @replaced_lsn /*{bystanders}*/;
    IF @message IS NULL BREAK;
    IF SYSUTCDATETIME() > @deadline THROW 50000, @message, 1;
    WAITFOR DELAY '00:00:00.100';
END;

/*{disable}*/
/*{ddl}*/

-- The DDL may have renamed the table, its index or its columns.
SELECT @schema = OBJECT_SCHEMA_NAME(@object_id), @table = OBJECT_NAME(@object_id);
IF @table IS NULL THROW 50000, N'The DDL drops the table, so nothing was changed. Use wakeline disable.', 1;
IF NOT EXISTS (SELECT 1 FROM sys.indexes WHERE object_id = @object_id AND name = @index) SET @index = NULL;
IF @index IS NULL AND NOT EXISTS (SELECT 1 FROM sys.indexes WHERE object_id = @object_id AND is_primary_key = 1) SET @net_changes = 0;
WHILE 1 = 1
BEGIN
    SET @name = NULL;
    SELECT TOP (1) @column_id = column_id, @name = name FROM sys.columns
    WHERE object_id = @object_id AND column_id > @column_id AND column_id <= @last_kept
      AND is_computed = 0 AND column_id NOT IN (0/*{left_out}*/)
    ORDER BY column_id;
    IF @name IS NULL BREAK;
    SET @columns = ISNULL(@columns + N',', N'') + QUOTENAME(@name);
END;
IF @is_fixed = 0 SELECT @last_column_id = MAX(column_id) FROM sys.columns WHERE object_id = @object_id;
/*{enable}*/
COMMIT TRANSACTION;
