DECLARE @result int;
EXEC @result = sys.sp_cdc_change_job @job_type = N'capture',
    @maxtrans = @maxtrans, @maxscans = @maxscans, @continuous = @continuous, @pollinginterval = @pollinginterval;
IF @result <> 0 THROW 50000, N'sp_cdc_change_job failed.', 1;
