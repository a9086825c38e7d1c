-- A job that was deleted in Agent leaves a row behind, which keeps a new one from being added.
IF IS_SRVROLEMEMBER(N'sysadmin') = 1 AND OBJECT_ID(N'msdb.dbo.cdc_jobs') IS NOT NULL
    IF EXISTS (SELECT 1 FROM msdb.dbo.cdc_jobs WHERE database_id = DB_ID() AND job_type = @job
               AND job_id NOT IN (SELECT job_id FROM msdb.dbo.sysjobs))
        EXEC sys.sp_cdc_drop_job @job_type = @job;
