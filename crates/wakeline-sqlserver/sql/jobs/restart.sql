-- The job reads its settings only when it starts. Agent acts after these procedures return.
DECLARE @job_id uniqueidentifier = (SELECT job_id FROM msdb.dbo.cdc_jobs WHERE database_id = DB_ID() AND job_type = N'capture');
DECLARE @session_id int = (SELECT MAX(session_id) FROM msdb.dbo.syssessions);
DECLARE @deadline datetime2 = DATEADD(second, 10, SYSUTCDATETIME()), @is_running bit = 0;
WHILE @is_running = 0 AND SYSUTCDATETIME() < @deadline
    IF EXISTS (SELECT 1 FROM msdb.dbo.sysjobactivity WHERE job_id = @job_id AND session_id = @session_id AND start_execution_date IS NOT NULL)
        SET @is_running = 1;
    ELSE
        WAITFOR DELAY '00:00:00.100';
SET @deadline = DATEADD(second, 120, SYSUTCDATETIME());
WHILE EXISTS (SELECT 1 FROM msdb.dbo.sysjobactivity
              WHERE job_id = @job_id AND session_id = @session_id AND start_execution_date IS NOT NULL AND stop_execution_date IS NULL)
BEGIN
    IF @is_running = 1 EXEC sys.sp_cdc_stop_job @job_type = N'capture';
    SET @is_running = 0;
    IF SYSUTCDATETIME() > @deadline THROW 50000, N'The capture job is slow to stop. Start it with sys.sp_cdc_start_job once it has.', 1;
    WAITFOR DELAY '00:00:00.100';
END;
EXEC sys.sp_cdc_start_job @job_type = N'capture';
