-- On Azure SQL Database, DB_ID() can differ from the id that the catalog uses.
SELECT CAST(retention_period AS bigint) * CASE retention_period_units WHEN 1 THEN 1 WHEN 2 THEN 60 ELSE 1440 END AS minutes,
       CAST(is_auto_cleanup_on AS bit) AS cleans
FROM sys.change_tracking_databases
WHERE database_id = (SELECT database_id FROM sys.databases WHERE name = DB_NAME());
