SELECT object_id, create_date, is_own, last_column_id, start_lsn, began_empty, replaced_id, replaced_lsn
FROM wakeline.instances;
