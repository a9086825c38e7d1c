DECLARE @result int;
EXEC @result = sys.sp_cdc_change_job @job_type = N'cleanup', @retention = @retention, @threshold = @threshold;
IF @result <> 0 THROW 50000, N'sp_cdc_change_job failed.', 1;
