SELECT n.nspname AS schema, c.relname AS table, format('%I.%I', n.nspname, c.relname) AS quoted, c.relispartition AS is_partition,
       EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary AND indimmediate) AS has_key,
       ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = c.oid AND NOT attisdropped AND attgenerated <> ''
             AND (attgenerated <> 's' OR current_setting('server_version_num')::int < 180000)) AS computed
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind IN ('r', 'p') AND n.nspname !~ '^(pg_|(cdc|wakeline|information_schema)$)'
ORDER BY 1, 2
