-- What is at the place of a copy ($4), and what the pipeline ($1) has recorded for the table ($2, $3).
SELECT c.oid IS NOT NULL AS is_present,
       own.copy IS NOT NULL AS is_recorded,
       coalesce(own.copy = c.oid, false) AS is_ours,
       EXISTS (SELECT FROM pg_namespace WHERE nspname = $5) AS has_schema,
       CASE WHEN c.relkind <> 'r' THEN 'is not a plain table'
            WHEN EXISTS (SELECT FROM pg_publication_rel WHERE prrelid = c.oid) THEN 'is captured or published'
            ELSE (SELECT format('is the copy of %s.%s for pipeline %s', source_schema, source_table, pipeline)
                  FROM wakeline_mirror.copies WHERE copy = c.oid LIMIT 1) END AS obstacle,
       coalesce((SELECT json_agg(json_build_array(attname, format_type(atttypid, atttypmod)) ORDER BY attnum)
                 FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped), '[]') AS types,
       k.conname AS key_name,
       ARRAY(SELECT attname FROM unnest(k.conkey) WITH ORDINALITY part(attnum, place)
             JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = part.attnum ORDER BY place) AS key,
       coalesce(own.columns, '{}') AS columns,
       coalesce(own.dropped, '{}') AS dropped
FROM to_regclass($4) place(oid)
LEFT JOIN pg_class c ON c.oid = place.oid
LEFT JOIN pg_constraint k ON k.conrelid = c.oid AND k.contype = 'p'
LEFT JOIN wakeline_mirror.copies own ON (own.pipeline, own.source_schema, own.source_table) = ($1, $2, $3)
