IF sys.fn_hadr_is_primary_replica(@database) = 0 AND OBJECT_ID(N'msdb.dbo.cdc_jobs') IS NOT NULL
BEGIN
    DECLARE @capture uniqueidentifier, @cleanup uniqueidentifier;
    SELECT @capture = job_id FROM msdb.dbo.cdc_jobs WHERE database_id = DB_ID(@database) AND job_type = N'capture';
    SELECT @cleanup = job_id FROM msdb.dbo.cdc_jobs WHERE database_id = DB_ID(@database) AND job_type = N'cleanup';
    IF EXISTS (SELECT 1 FROM msdb.dbo.sysjobs WHERE job_id = @cleanup AND enabled = 1)
        EXEC msdb.dbo.sp_update_job @job_id = @cleanup, @enabled = 0;
    IF EXISTS (SELECT 1 FROM msdb.dbo.sysjobs WHERE job_id = @capture AND enabled = 1)
        EXEC msdb.dbo.sp_update_job @job_id = @capture, @enabled = 0;
    IF EXISTS (SELECT 1 FROM msdb.dbo.sysjobactivity
               WHERE job_id = @capture AND start_execution_date IS NOT NULL AND stop_execution_date IS NULL
                 AND session_id = (SELECT MAX(session_id) FROM msdb.dbo.syssessions))
        EXEC msdb.dbo.sp_stop_job @job_id = @capture;
END;
