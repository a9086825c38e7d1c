SELECT status FROM sys.dm_server_services WHERE servicename LIKE N'SQL Server Agent (%';
