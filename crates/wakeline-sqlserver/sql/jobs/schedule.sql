SELECT s.freq_type AS kind, s.freq_interval AS days, s.freq_subday_type AS unit,
       CASE WHEN s.freq_subday_type = 1 THEN 0 ELSE s.freq_subday_interval END AS every, s.active_start_time AS start
FROM msdb.dbo.cdc_jobs AS c
JOIN msdb.dbo.sysjobschedules AS j ON j.job_id = c.job_id
JOIN msdb.dbo.sysschedules AS s ON s.schedule_id = j.schedule_id
WHERE c.database_id = DB_ID() AND c.job_type = N'cleanup';
