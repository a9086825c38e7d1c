-- Cleanup moves start_lsn before it deletes, so this shows any purge that an earlier statement ran into.
SELECT t.object_id, t.create_date, t.start_lsn,
       (SELECT COUNT(*) FROM cdc.ddl_history AS h WHERE h.object_id = t.object_id) AS statements
FROM cdc.change_tables AS t
WHERE @object_id IS NULL OR t.object_id = @object_id;
