-- Wakeline's CDC watchdog. Run this script on EVERY replica, as a sysadmin. It can be run again.
--
-- The job runs as SQL Server Agent's service account. Setup makes that account a sysadmin, which
-- Agent itself requires and which covers all that the watchdog does. If it has been taken out:
--
--     ALTER SERVER ROLE sysadmin ADD MEMBER [NT SERVICE\SQLSERVERAGENT];
--
-- What it uses: VIEW SERVER STATE; db_owner in each CDC database; and in msdb, SELECT on cdc_jobs,
-- sysjobs, sysjobactivity and syssessions, with the right to change, start and stop the CDC jobs.
USE [{database}];
GO
IF OBJECT_ID(N'dbo.wakeline_watchdog') IS NULL EXEC (N'CREATE PROCEDURE dbo.wakeline_watchdog AS RETURN 0');
GO
ALTER PROCEDURE dbo.wakeline_watchdog
AS
BEGIN
    SET NOCOUNT ON;
    SET DEADLOCK_PRIORITY LOW;

    DECLARE @tables nvarchar(max) = [{tables}];

    DECLARE @repair nvarchar(max) = [{repair}];

    DECLARE @quiet nvarchar(max) = [{quiet}];

    DECLARE @id int = 0, @database sysname, @run nvarchar(300), @failures nvarchar(max) = N'';
    WHILE EXISTS (SELECT 1 FROM sys.databases WHERE database_id > @id)
    BEGIN
        SELECT TOP (1) @id = database_id, @database = name FROM sys.databases WHERE database_id > @id ORDER BY database_id;
        SET @run = QUOTENAME(@database) + N'.sys.sp_executesql';
        BEGIN TRY
            -- The role test gives NULL outside a group, or 0 on some builds.
            IF EXISTS (SELECT 1 FROM sys.databases WHERE database_id = @id AND replica_id IS NOT NULL)
               AND sys.fn_hadr_is_primary_replica(@database) = 0
                EXEC sys.sp_executesql @quiet, N'@database sysname', @database = @database;
            ELSE IF EXISTS (SELECT 1 FROM sys.databases
                            WHERE database_id = @id AND is_cdc_enabled = 1 AND state_desc = N'ONLINE' AND is_read_only = 0)
            BEGIN
                EXEC @run @tables;
                EXEC @run @repair;
            END;
        END TRY
        BEGIN CATCH
            -- One database's trouble must not keep the others waiting.
            SET @failures = @failures + QUOTENAME(@database) + N': ' + ERROR_MESSAGE() + N' ';
        END CATCH;
    END;
    -- The job then fails, so that its history and Agent's notifications show it.
    IF @failures <> N''
    BEGIN
        DECLARE @message nvarchar(2000) = LEFT(@failures, 2000);
        RAISERROR (N'%s', 16, 1, @message);
    END;
END;
GO
IF EXISTS (SELECT 1 FROM msdb.dbo.sysjobs WHERE name = N'Wakeline watchdog')
    EXEC msdb.dbo.sp_delete_job @job_name = N'Wakeline watchdog';
DECLARE @owner sysname = SUSER_SNAME(0x01), @database sysname = DB_NAME(), @unit int = [{unit}], @every int = [{every}];
EXEC msdb.dbo.sp_add_job @job_name = N'Wakeline watchdog', @owner_login_name = @owner,
    @description = N'Keeps CDC jobs running on the primary, with their saved settings, and quiet on secondaries.';
EXEC msdb.dbo.sp_add_jobstep @job_name = N'Wakeline watchdog', @step_name = N'Repair CDC jobs', @subsystem = N'TSQL',
    @database_name = @database, @command = N'EXEC dbo.wakeline_watchdog;';
EXEC msdb.dbo.sp_add_jobschedule @job_name = N'Wakeline watchdog', @name = N'Wakeline watchdog',
    @freq_type = 4, @freq_interval = 1, @freq_subday_type = @unit, @freq_subday_interval = @every;
EXEC msdb.dbo.sp_add_jobserver @job_name = N'Wakeline watchdog';
GO
