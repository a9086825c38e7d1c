EXEC sys.sp_configure N'max text repl size', -1;
RECONFIGURE;
