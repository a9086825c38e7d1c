EXEC @failed = sys.sp_cdc_disable_table @source_schema = @schema, @source_name = @table, @capture_instance = @instance;
IF @failed <> 0 THROW 50000, N'sys.sp_cdc_disable_table failed.', 1;
