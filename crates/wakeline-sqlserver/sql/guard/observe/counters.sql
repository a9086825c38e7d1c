SELECT (SELECT SUM(v.num_of_bytes_written)
        FROM sys.dm_io_virtual_file_stats(DB_ID(), NULL) AS v
        JOIN sys.database_files AS f ON f.file_id = v.file_id
        WHERE f.type = 1) AS log_end,
       SUM(CASE WHEN s.object_id = t.source_object_id
                THEN s.leaf_insert_count + 2 * s.leaf_update_count + s.leaf_delete_count + s.leaf_ghost_count
                ELSE 0 END) AS rows_written,
       SUM(CASE WHEN s.object_id = t.object_id THEN s.leaf_insert_count ELSE 0 END) AS rows_captured
FROM sys.dm_db_index_operational_stats(DB_ID(), NULL, NULL, NULL) AS s
JOIN cdc.change_tables AS t ON s.object_id IN (t.object_id, t.source_object_id)
WHERE s.index_id <= 1;
