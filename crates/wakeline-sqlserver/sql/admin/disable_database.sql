EXEC @failed = sys.sp_cdc_disable_db;
IF @failed <> 0 THROW 50000, N'sys.sp_cdc_disable_db failed.', 1;
