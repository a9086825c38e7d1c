SELECT d.name
FROM sys.databases AS d
WHERE d.state_desc = N'ONLINE'
  AND (d.is_cdc_enabled = 1 OR d.database_id IN (SELECT database_id FROM sys.change_tracking_databases))
ORDER BY d.name;
