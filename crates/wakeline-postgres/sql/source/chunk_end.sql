SELECT ARRAY[{texts}] FROM (SELECT {key} FROM {table} t WHERE {after} ORDER BY {key} OFFSET $1 LIMIT 1) t
