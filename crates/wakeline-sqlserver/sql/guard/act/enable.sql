DECLARE @id uniqueidentifier = (SELECT job_id FROM msdb.dbo.cdc_jobs WHERE database_id = DB_ID() AND job_type = @job);
EXEC msdb.dbo.sp_update_job @job_id = @id, @enabled = 1;
