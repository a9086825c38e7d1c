SELECT source_schema AS schema, source_table AS table FROM wakeline_mirror.copies WHERE pipeline = $1
