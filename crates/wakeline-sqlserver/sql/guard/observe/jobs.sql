-- Jobs are found by id, since their names vary. Only Agent's latest session says what runs now.
SELECT c.job_type, c.maxtrans, c.maxscans, c.continuous, c.pollinginterval, c.retention, c.threshold,
       CAST(j.enabled AS bit) AS is_enabled,
       (SELECT MAX(COALESCE(a.start_execution_date, a.run_requested_date))
        FROM msdb.dbo.sysjobactivity AS a
        WHERE a.job_id = c.job_id AND a.stop_execution_date IS NULL
          AND a.session_id = (SELECT MAX(session_id) FROM msdb.dbo.syssessions)) AS running_since,
       h.run_date AS retry_date, h.run_time AS retry_time, h.run_duration AS retry_duration
FROM msdb.dbo.cdc_jobs AS c
JOIN msdb.dbo.sysjobs AS j ON j.job_id = c.job_id
LEFT JOIN msdb.dbo.sysjobhistory AS h ON h.job_id = c.job_id AND h.run_status = 2
     AND h.instance_id = (SELECT MAX(instance_id) FROM msdb.dbo.sysjobhistory WHERE job_id = c.job_id)
WHERE c.database_id = DB_ID(@database);
