-- The columns and indexes of the listed tables.
SELECT c.object_id, c.column_id, c.name,
       CASE WHEN c.encryption_type IS NOT NULL THEN N'varbinary' -- Always Encrypted values arrive as ciphertext.
            WHEN c.system_type_id = 240 OR c.user_type_id < 256 THEN TYPE_NAME(c.user_type_id)
            ELSE TYPE_NAME(c.system_type_id) END AS type_name,
       c.max_length, c.precision, c.scale, c.collation_name, c.is_nullable, c.is_computed, c.is_column_set
FROM sys.columns AS c
WHERE c.object_id IN (0/*{objects}*/)
ORDER BY c.object_id, c.column_id;

SELECT i.object_id, i.name, i.is_primary_key, k.column_id
FROM sys.indexes AS i
JOIN sys.index_columns AS k ON k.object_id = i.object_id AND k.index_id = i.index_id
WHERE i.object_id IN (0/*{objects}*/) AND i.is_unique = 1 AND i.is_disabled = 0 AND i.has_filter = 0 AND k.key_ordinal > 0
ORDER BY i.object_id, i.index_id, k.key_ordinal;
