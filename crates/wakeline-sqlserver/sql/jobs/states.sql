IF OBJECT_ID(N'msdb.dbo.cdc_jobs') IS NOT NULL
    SELECT c.job_type, CAST(j.enabled AS bit) AS is_enabled,
           CAST(CASE WHEN a.start_execution_date IS NOT NULL AND a.stop_execution_date IS NULL THEN 1 ELSE 0 END AS bit) AS is_running
    FROM msdb.dbo.cdc_jobs AS c
    JOIN msdb.dbo.sysjobs AS j ON j.job_id = c.job_id
    LEFT JOIN msdb.dbo.sysjobactivity AS a
           ON a.job_id = c.job_id AND a.session_id = (SELECT MAX(session_id) FROM msdb.dbo.syssessions)
    WHERE c.database_id = DB_ID();
