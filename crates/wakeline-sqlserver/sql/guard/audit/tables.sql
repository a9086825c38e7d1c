-- One row for each captured table and each trap that it is open to.
SELECT DISTINCT N'large_values' AS trap, OBJECT_SCHEMA_NAME(t.source_object_id) + N'.' + OBJECT_NAME(t.source_object_id) AS name
FROM cdc.change_tables AS t
JOIN sys.columns AS c ON c.object_id = t.object_id
WHERE c.max_length = -1 OR c.system_type_id IN (34, 35, 99)
UNION
SELECT N'partition_switch', OBJECT_SCHEMA_NAME(t.source_object_id) + N'.' + OBJECT_NAME(t.source_object_id)
FROM cdc.change_tables AS t
JOIN sys.partitions AS p ON p.object_id = t.source_object_id
WHERE t.partition_switch = 1 AND p.partition_number > 1
UNION
SELECT N'collation', OBJECT_SCHEMA_NAME(t.source_object_id) + N'.' + OBJECT_NAME(t.source_object_id)
FROM cdc.change_tables AS t
JOIN cdc.captured_columns AS k ON k.object_id = t.object_id
JOIN sys.columns AS c ON c.object_id = t.source_object_id AND c.column_id = k.column_id
WHERE c.system_type_id IN (167, 175)
  AND c.collation_name <> CAST(DATABASEPROPERTYEX(DB_NAME(), 'Collation') AS nvarchar(128));
