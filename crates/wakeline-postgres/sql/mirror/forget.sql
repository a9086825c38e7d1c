DELETE FROM wakeline_mirror.copies WHERE (pipeline, source_schema, source_table) = ($1, $2, $3)
