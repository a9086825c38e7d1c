-- A cleanup job that started now would purge before any consumer could object.
EXEC @failed = sys.sp_cdc_add_job @job_type = @job, @start_job = @start /*{settings}*/;
IF @failed <> 0 THROW 50000, N'sys.sp_cdc_add_job failed.', 1;
