INSERT INTO wakeline_mirror.copies VALUES ($1, $2, $3, $4::text::regclass, $5, $6)
ON CONFLICT (pipeline, source_schema, source_table)
DO UPDATE SET copy = excluded.copy, columns = excluded.columns, dropped = excluded.dropped
