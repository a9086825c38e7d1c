-- The statement takes no variables.
DECLARE @sql nvarchar(max) = N'ALTER DATABASE CURRENT ADD LOG FILE (NAME = N''wakeline_spill'', FILENAME = N'''
    + REPLACE(@path, N'''', N'''''') + N''', SIZE = ' + CAST(@size_mb AS nvarchar(20))
    + N'MB, FILEGROWTH = ' + CAST(@growth_mb AS nvarchar(20)) + N'MB);';
EXEC (@sql);
