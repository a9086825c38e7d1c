-- Sizes are in pages of 8 kB. A log file that was removed stays listed, offline, until the next log backup.
SELECT file_id, name, physical_name, CAST(CASE WHEN type = 1 THEN 1 ELSE 0 END AS bit) AS is_log,
       CAST(size AS bigint) AS size, CAST(max_size AS bigint) AS max_size, growth,
       CAST(FILEPROPERTY(name, 'SpaceUsed') AS bigint) AS used
FROM sys.database_files
WHERE type IN (0, 1) AND state_desc = N'ONLINE';
