-- A secondary's flags can be stale, so every database of a group is listed and its primary decides.
-- The role test gives NULL outside a group, where being writable is what counts.
SELECT d.name,
       CAST(d.group_database_id AS nvarchar(36)) AS group_id,
       CAST(CASE WHEN d.is_cdc_enabled = 1 OR t.database_id IS NOT NULL THEN 1 ELSE 0 END AS bit) AS is_enabled,
       CAST(ISNULL(HAS_DBACCESS(d.name), 0) AS bit) AS has_access,
       CAST(COALESCE(
           CASE WHEN d.replica_id IS NOT NULL THEN CAST(sys.fn_hadr_is_primary_replica(d.name) AS int) END,
           CASE WHEN d.is_read_only = 0 AND (d.replica_id IS NULL OR HAS_DBACCESS(d.name) = 1
                AND CAST(DATABASEPROPERTYEX(d.name, 'Updateability') AS nvarchar(128)) = N'READ_WRITE')
                THEN 1 ELSE 0 END) AS bit) AS is_primary
FROM sys.databases AS d
LEFT JOIN sys.change_tracking_databases AS t ON t.database_id = d.database_id
WHERE (d.replica_id IS NOT NULL OR d.state_desc = N'ONLINE' AND d.is_read_only = 0)
  AND (@only IS NULL OR d.name = @only);
