EXEC @failed = sys.sp_cdc_enable_table
    @source_schema = @schema, @source_name = @table, @capture_instance = @instance, @role_name = @role,
    @supports_net_changes = @net_changes, @index_name = @index, @captured_column_list = @columns,
    @filegroup_name = @filegroup, @allow_partition_switch = @allow_switch;
IF @failed <> 0 THROW 50000, N'sys.sp_cdc_enable_table failed.', 1;
INSERT INTO wakeline.instances (object_id, create_date, is_own, last_column_id, start_lsn, replaced_id, replaced_lsn)
SELECT object_id, create_date, 1, @last_column_id, start_lsn, @replaced_id, @replaced_lsn
FROM cdc.change_tables
WHERE capture_instance = @instance;
