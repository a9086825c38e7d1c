IF @state = N'pause'
    EXEC sys.sp_cdc_set_scheduler_job N'capture', N'pause', 1;
ELSE
    EXEC sys.sp_cdc_set_scheduler_job N'capture', N'resume';
