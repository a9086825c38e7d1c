SELECT CAST(SERVERPROPERTY('ServerName') AS nvarchar(128)) AS name,
       CAST(CASE WHEN CAST(SERVERPROPERTY('EngineEdition') AS int) = 5 THEN 1 ELSE 0 END AS bit) AS is_azure_database,
       CAST(ISNULL(IS_SRVROLEMEMBER(N'sysadmin'), 0) AS bit) AS is_sysadmin,
       SUSER_SNAME() AS login,
       SUSER_SID() AS sid;
