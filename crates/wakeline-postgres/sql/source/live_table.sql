WITH present AS (
    SELECT c FROM wakeline.instances i, jsonb_array_elements(wakeline.columns_of(i.source, i.index_name)) p,
        jsonb_populate_record(NULL::wakeline.columns, p) c
    WHERE i.id = $1
), chosen AS (
    SELECT c FROM present, wakeline.instances i WHERE i.id = $1 AND (i.all_columns OR EXISTS (
        SELECT FROM wakeline.columns k WHERE k.instance = i.id AND k.end_lsn IS NULL AND (k.attnum = (c).attnum OR k.name = (c).name)))
), has_key AS (
    SELECT (SELECT count((c).key_ordinal) FROM chosen) = (SELECT count((c).key_ordinal) FROM present) AS is_whole
)
SELECT CASE t.relkind WHEN 'r' THEN 'ONLY ' ELSE '' END || i.source::text AS from,
    ARRAY(SELECT wakeline.column_json(c, i.feed)::jsonb - CASE WHEN is_whole THEN '' ELSE 'key_ordinal' END
          FROM chosen, has_key ORDER BY (c).attnum) AS columns,
    concat_ws(', ', 'pg_catalog', (SELECT string_agg(DISTINCT o.opcnamespace::regnamespace::text, ', ')
                                   FROM pg_index x JOIN pg_opclass o ON o.oid = ANY (x.indclass)
                                   WHERE x.indrelid = t.oid AND x.indisunique), 'pg_temp') AS search_path,
    size.*
FROM wakeline.instances i JOIN pg_class t ON t.oid = i.source, LATERAL (
    -- Rows are taken to be 100 bytes in the heap until ANALYZE has counted them.
    SELECT coalesce(sum(pg_table_size(oid)) / nullif(sum(pg_relation_size(oid) / CASE WHEN reltuples > 0 AND relpages > 0
                        THEN relpages * 8192.0 / reltuples ELSE 100 END), 0), 100)::bigint AS row_bytes,
           coalesce(max(pg_relation_size(oid)), 0) / current_setting('block_size')::int AS pages,
           md5(coalesce(string_agg(relfilenode::text, ',' ORDER BY oid), '')) AS files
    FROM wakeline.leaves_of(i.source)) size
WHERE i.id = $1 AND wakeline.require_read(i.id)
