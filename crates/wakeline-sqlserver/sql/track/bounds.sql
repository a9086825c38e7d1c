-- A version that is too old gives no error, only fewer rows, so every read is followed by this.
SELECT ct.object_id, ct.begin_version, t.modify_date,
       CHANGE_TRACKING_MIN_VALID_VERSION(ct.object_id) AS min_valid_version
FROM sys.change_tracking_tables AS ct
JOIN sys.tables AS t ON t.object_id = ct.object_id
WHERE @object_id IS NULL OR ct.object_id = @object_id;
