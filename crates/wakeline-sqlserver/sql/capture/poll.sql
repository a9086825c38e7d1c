-- The head is read first: whatever capture wrote up to it is then visible to the rest.
DECLARE @head binary(10), @head_time datetime;
SELECT TOP (1) @head = start_lsn, @head_time = tran_end_time FROM cdc.lsn_time_mapping ORDER BY start_lsn DESC;

SELECT @head AS head, @head_time AS head_time,
       (SELECT tran_end_time FROM cdc.lsn_time_mapping WHERE start_lsn = @witness) AS witness_time,
       SYSDATETIMEOFFSET() AS now, DATEPART(TZOFFSET, SYSDATETIMEOFFSET()) AS offset_minutes,
       CAST(CASE WHEN CAST(DATABASEPROPERTYEX(DB_NAME(), 'Updateability') AS nvarchar(128)) = N'READ_WRITE'
                 THEN 1 ELSE 0 END AS bit) AS writable;

-- While these stay the same, so does the catalog.
SELECT COUNT(*) AS instances, COUNT(start_lsn) AS started, MAX(create_date) AS newest,
       MIN(start_lsn) AS lowest_start, MAX(start_lsn) AS highest_start,
       (SELECT COUNT(*) FROM cdc.ddl_history) AS statements
FROM cdc.change_tables;
