DECLARE @result int;
EXEC @result = sys.sp_cdc_add_job @job_type = N'capture', @start_job = 0;
IF @result <> 0 THROW 50000, N'sp_cdc_add_job failed.', 1;
