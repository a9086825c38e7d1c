-- Only a database's own catalog is sure to know whether it has CDC, so one that is asked for by name is always listed.
SELECT name, CAST(NULL AS nvarchar(36)) AS group_id, CAST(1 AS bit) AS is_enabled,
       CAST(1 AS bit) AS has_access, CAST(1 AS bit) AS is_primary
FROM sys.databases
WHERE name = @only OR @only IS NULL AND is_cdc_enabled = 1;
