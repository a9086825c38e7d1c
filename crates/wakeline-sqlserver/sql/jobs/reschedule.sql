DECLARE @schedule_id int = (
    SELECT MIN(j.schedule_id) FROM msdb.dbo.cdc_jobs AS c JOIN msdb.dbo.sysjobschedules AS j ON j.job_id = c.job_id
    WHERE c.database_id = DB_ID() AND c.job_type = N'cleanup');
EXEC @failed = msdb.dbo.sp_update_schedule
    @schedule_id = @schedule_id, @freq_type = @kind, @freq_interval = @days, @freq_subday_type = @unit,
    @freq_subday_interval = @every, @freq_recurrence_factor = 1, @active_start_time = @start;
IF @failed <> 0 THROW 50000, N'msdb.dbo.sp_update_schedule failed.', 1;
