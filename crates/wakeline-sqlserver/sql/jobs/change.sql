EXEC @failed = sys.sp_cdc_change_job @job_type = @job /*{settings}*/;
IF @failed <> 0 THROW 50000, N'sys.sp_cdc_change_job failed.', 1;
