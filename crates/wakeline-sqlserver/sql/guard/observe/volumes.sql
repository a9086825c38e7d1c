SELECT f.file_id, v.volume_mount_point AS mount, v.total_bytes, v.available_bytes
FROM sys.database_files AS f
CROSS APPLY sys.dm_os_volume_stats(DB_ID(), f.file_id) AS v
WHERE f.type IN (0, 1) AND f.state_desc = N'ONLINE';
