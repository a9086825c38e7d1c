-- Left to itself the procedure starts the job, which would delete at once.
DECLARE @result int;
EXEC @result = sys.sp_cdc_add_job @job_type = N'cleanup', @start_job = 0, @retention = @retention, @threshold = @threshold;
IF @result <> 0 THROW 50000, N'sp_cdc_add_job failed.', 1;
