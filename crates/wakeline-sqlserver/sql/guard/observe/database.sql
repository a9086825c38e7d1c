-- A database can be published with no transactional publication, and then has no Log Reader.
DECLARE @may_have_log_reader bit = 1;
IF IS_MEMBER(N'db_owner') = 1 AND OBJECT_ID(N'dbo.syspublications') IS NOT NULL
    IF NOT EXISTS (SELECT 1 FROM dbo.syspublications WHERE repl_freq = 0) SET @may_have_log_reader = 0;

SELECT SYSUTCDATETIME() AS utc_now, GETDATE() AS local_now,
       CAST(CASE WHEN CAST(DATABASEPROPERTYEX(d.name, 'Updateability') AS nvarchar(128)) = N'READ_WRITE'
                 THEN 1 ELSE 0 END AS bit) AS is_writable,
       CAST(CASE WHEN d.is_published = 1 AND @may_have_log_reader = 1 THEN 1 ELSE 0 END AS bit) AS has_log_reader,
       d.log_reuse_wait_desc AS log_held_by,
       CAST(CASE WHEN d.recovery_model_desc = N'SIMPLE' THEN 0 ELSE 1 END AS bit) AS log_needs_backup,
       CAST(ISNULL(OBJECT_ID(N'wakeline.guard'), 0) AS bit) AS has_memo,
       CASE WHEN t.is_auto_cleanup_on = 1 THEN CAST(t.retention_period AS bigint)
            * CASE t.retention_period_units WHEN 3 THEN 1440 WHEN 2 THEN 60 ELSE 1 END END AS tracking_retention
FROM sys.databases AS d
LEFT JOIN sys.change_tracking_databases AS t ON t.database_id = d.database_id
WHERE d.name = DB_NAME();
