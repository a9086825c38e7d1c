-- The columns and the DDL of the listed instances.
SELECT object_id, column_name AS name, column_id, column_ordinal AS ordinal, is_computed
FROM cdc.captured_columns
WHERE object_id IN (0/*{objects}*/)
ORDER BY object_id, column_ordinal;

SELECT object_id, ddl_lsn AS lsn, required_column_update AS converts, ddl_command AS command
FROM cdc.ddl_history
WHERE object_id IN (0/*{objects}*/)
ORDER BY object_id, ddl_lsn;
