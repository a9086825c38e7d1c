SELECT COUNT(*) AS jobs FROM msdb.dbo.sysjobs WHERE name = N'Wakeline watchdog' AND enabled = 1;
