EXEC sys.sp_configure N'max text repl size', -1;
-- Azure SQL Database may apply it at once, and refuse any batch that holds RECONFIGURE.
IF EXISTS (SELECT 1 FROM sys.configurations WHERE name = N'max text repl size (B)' AND CAST(value_in_use AS int) <> -1)
    EXEC (N'RECONFIGURE');
