-- How each table differs from its instance, which lasts until capture reaches the DDL.
SELECT i.feed, i.name AS instance, s.schema, s.name AS table, CASE WHEN s.source IS NULL THEN ARRAY['the table was dropped'] ELSE ARRAY(
    SELECT format('column %I %s', coalesce(c.name, a.attname), CASE
               WHEN c.name IS NULL THEN 'was added' WHEN a.attname IS NULL THEN 'was dropped'
               WHEN c.name <> a.attname THEN format('was renamed to %I', a.attname)
               ELSE 'became ' || format_type(a.atttypid, a.atttypmod) END)
    FROM (SELECT * FROM wakeline.columns WHERE instance = i.id AND end_lsn IS NULL) c
    FULL JOIN (SELECT * FROM pg_attribute WHERE attrelid = i.source AND attnum > 0 AND NOT attisdropped
               AND (attgenerated = '' OR wakeline.is_streamed(attgenerated))) a ON a.attnum = c.attnum
    WHERE (c.name, c.source_type) IS DISTINCT FROM (a.attname::text, format_type(a.atttypid, a.atttypmod))
      AND (c.name IS NOT NULL OR i.all_columns)
    UNION ALL
    SELECT value ->> 'obstacle' FROM wakeline.shapes, jsonb_each(shape -> 'leaves') WHERE instance = i.id AND value ->> 'obstacle' IS NOT NULL)
    END AS drift
FROM wakeline.instances i JOIN wakeline.sources s USING (id)
ORDER BY s.schema, s.name, i.id
