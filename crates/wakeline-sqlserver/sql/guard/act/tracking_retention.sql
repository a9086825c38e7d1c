-- The statement takes no variables.
DECLARE @sql nvarchar(max) = N'ALTER DATABASE CURRENT SET CHANGE_TRACKING (CHANGE_RETENTION = '
    + CASE WHEN @minutes % 1440 = 0 THEN CAST(@minutes / 1440 AS nvarchar(20)) + N' DAYS);'
           WHEN @minutes % 60 = 0 THEN CAST(@minutes / 60 AS nvarchar(20)) + N' HOURS);'
           ELSE CAST(@minutes AS nvarchar(20)) + N' MINUTES);' END;
EXEC (@sql);
