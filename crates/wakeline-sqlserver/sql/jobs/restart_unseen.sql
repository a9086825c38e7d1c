-- The job reads its settings only when it starts. This login cannot watch Agent act, so it allows time.
WAITFOR DELAY '00:00:02';
EXEC sys.sp_cdc_stop_job @job_type = N'capture';
WAITFOR DELAY '00:00:05';
EXEC sys.sp_cdc_start_job @job_type = N'capture';
