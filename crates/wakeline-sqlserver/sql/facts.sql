SELECT CAST(SERVERPROPERTY('EngineEdition') AS int) AS engine_edition,
       CAST(SERVERPROPERTY('Edition') AS nvarchar(128)) AS edition,
       CAST(SERVERPROPERTY('ProductVersion') AS nvarchar(128)) AS version,
       CAST(ISNULL(DB_ID(N'rdsadmin'), 0) AS bit) AS is_rds,
       CAST(ISNULL(DB_ID(N'gcloud_cloudsqladmin'), 0) AS bit) AS is_cloud_sql,
       CAST(DATABASEPROPERTYEX(d.name, 'ServiceObjective') AS nvarchar(128)) AS service_objective,
       d.name AS [database],
       CAST(DATABASEPROPERTYEX(d.name, 'Collation') AS nvarchar(128)) AS collation,
       CAST(CASE WHEN d.name IN (N'master', N'model', N'msdb', N'tempdb') OR d.is_distributor = 1
                 THEN 1 ELSE 0 END AS bit) AS is_system,
       CAST(CASE WHEN CAST(DATABASEPROPERTYEX(d.name, 'Updateability') AS nvarchar(128)) = N'READ_WRITE'
                 THEN 1 ELSE 0 END AS bit) AS is_writable,
       d.is_cdc_enabled,
       CAST(CASE WHEN d.database_id IN (SELECT database_id FROM sys.change_tracking_databases)
                 THEN 1 ELSE 0 END AS bit) AS is_tracking_enabled,
       CAST(CASE WHEN d.snapshot_isolation_state = 1 THEN 1 ELSE 0 END AS bit) AS allows_snapshot,
       CAST(ISNULL(IS_SRVROLEMEMBER(N'sysadmin'), 0) AS bit) AS is_sysadmin,
       CAST(ISNULL(IS_MEMBER(N'db_owner'), 0) AS bit) AS is_owner,
       CAST(ISNULL(OBJECT_ID(N'wakeline.format'), 0) AS bit) AS has_store
FROM sys.databases AS d
WHERE d.name = DB_NAME();
