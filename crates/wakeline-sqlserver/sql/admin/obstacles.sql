-- What can stand in the way of enabling CDC.
SELECT CAST(CASE WHEN d.is_cdc_enabled = 0 AND (SCHEMA_ID(N'cdc') IS NOT NULL OR DATABASE_PRINCIPAL_ID(N'cdc') IS NOT NULL)
                 THEN 1 ELSE 0 END AS bit) AS has_foreign_cdc,
       CAST(d.delayed_durability AS bit) AS has_delayed_durability, CAST(d.containment AS bit) AS is_contained,
       (SELECT CAST(value_in_use AS int) FROM sys.configurations WHERE name = N'max text repl size (B)') AS max_text_size
FROM sys.databases AS d
WHERE d.name = DB_NAME();

SELECT name FROM sys.filegroups;

-- Clustered columnstore tables.
SELECT object_id FROM sys.indexes WHERE type = 5;
