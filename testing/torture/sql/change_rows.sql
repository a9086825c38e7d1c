-- Every change that the change tables hold or held, with an update's two rows joined.
WITH stored AS (
    SELECT name, change FROM purged
    UNION ALL SELECT 'plain', to_jsonb(c) FROM cdc.public_plain_ct c
    UNION ALL SELECT 'scratch', to_jsonb(c) FROM cdc.public_scratch_ct c
    UNION ALL SELECT 'keyless', to_jsonb(c) FROM cdc.public_keyless_ct c
    UNION ALL SELECT 'parted', to_jsonb(c) FROM cdc.public_parted_ct c
), parts AS (
    SELECT name, jsonb_strip_nulls(change) AS change, (change ->> '__$operation')::int AS operation,
           (change ->> '__$start_lsn')::pg_lsn AS lsn, (change ->> '__$command_id')::int AS command
    FROM stored
), paired AS (
    SELECT *, lag(change) OVER (ORDER BY lsn, command, operation) AS previous FROM parts
)
SELECT json_build_object('table', name, 'commit', lsn,
                         'before', CASE operation WHEN 1 THEN change WHEN 4 THEN previous END,
                         'after', CASE WHEN operation <> 1 THEN change END)
FROM paired WHERE operation <> 3 ORDER BY lsn, command, operation
