CHECKPOINT;
-- It appends, so that no earlier backup at this path is overwritten.
DECLARE @database sysname = DB_NAME();
IF @path IS NOT NULL BACKUP LOG @database TO DISK = @path WITH NOINIT;
