SELECT CAST(CASE WHEN CAST(DATABASEPROPERTYEX(DB_NAME(), 'Updateability') AS nvarchar(128)) = N'READ_WRITE'
                 THEN 1 ELSE 0 END AS bit) AS writable;
