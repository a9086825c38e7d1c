-- The user's tables, or with @all = 0 those that have a feed.
SELECT t.object_id, s.name AS [schema], t.name AS [table], t.modify_date, t.is_memory_optimized,
       ct.is_track_columns_updated_on AS tracks_columns, ct.begin_version,
       NULL/*{min_valid}*/ AS min_valid_version, it.object_id AS side_table
FROM sys.tables AS t
JOIN sys.schemas AS s ON s.schema_id = t.schema_id
LEFT JOIN sys.change_tracking_tables AS ct ON ct.object_id = t.object_id
LEFT JOIN sys.internal_tables AS it ON it.parent_object_id = t.object_id AND it.internal_type = 209
WHERE t.is_ms_shipped = 0 AND s.name NOT IN (N'cdc', N'wakeline')
  AND (@all = 1 OR t.is_tracked_by_cdc = 1 OR ct.object_id IS NOT NULL)
ORDER BY s.name, t.name;
