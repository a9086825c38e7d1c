-- No row means unknown: not every install names the service this way.
SELECT CAST(CASE WHEN status = 4 THEN 1 ELSE 0 END AS bit) AS is_running
FROM sys.dm_server_services
WHERE servicename LIKE N'SQL Server Agent%';
