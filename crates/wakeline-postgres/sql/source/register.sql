-- A table that was renamed since it joined stays protected under its earlier registration.
SELECT wakeline.register($1, $2, $3, CASE WHEN cardinality($4::text[]) > 0 THEN ARRAY(
    SELECT id FROM wakeline.instances i JOIN wakeline.sources s USING (id)
    WHERE i.feed = $2 AND (s.schema, s.name) IN (SELECT * FROM unnest($4::text[], $5::text[])) AND wakeline.can_read(id)
    UNION
    SELECT unnest(instances) FROM wakeline.consumers WHERE name = $1 AND feed = $2 AND EXISTS (
        SELECT * FROM unnest($4::text[], $5::text[]) EXCEPT SELECT schema, name FROM wakeline.sources)) END),
    set_config('synchronous_commit', 'local', true)
