SELECT t.object_id, t.source_object_id, t.capture_instance AS name, t.create_date, t.start_lsn,
       m.tran_end_time AS start_time, t.supports_net_changes, t.role_name, t.index_name, t.filegroup_name,
       t.partition_switch
FROM cdc.change_tables AS t
LEFT JOIN cdc.lsn_time_mapping AS m ON m.start_lsn = t.start_lsn
ORDER BY t.create_date, t.object_id;
