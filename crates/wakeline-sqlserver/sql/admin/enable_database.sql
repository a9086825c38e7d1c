EXEC @failed = sys.sp_cdc_enable_db;
IF @failed <> 0 THROW 50000, N'sys.sp_cdc_enable_db failed.', 1;
