-- The largest file gives up the difference. Sizes are in pages, 128 to the megabyte.
DECLARE @file sysname, @pages bigint;
SELECT TOP (1) @file = name, @pages = size FROM sys.database_files WHERE type = 1 ORDER BY size DESC;
DECLARE @target int = @megabytes
    - ((SELECT SUM(CAST(size AS bigint)) FROM sys.database_files WHERE type = 1 AND state_desc = N'ONLINE') - @pages) / 128;
IF @target < 1 SET @target = 1;
DBCC SHRINKFILE (@file, @target) WITH NO_INFOMSGS;
