-- While all but the version stay the same, so does the catalog.
SELECT CHANGE_TRACKING_CURRENT_VERSION() AS version, SYSDATETIMEOFFSET() AS now,
       COUNT(*) AS tables, SUM(ct.begin_version) AS beginnings, MAX(t.modify_date) AS modified
FROM sys.change_tracking_tables AS ct
JOIN sys.tables AS t ON t.object_id = ct.object_id;
