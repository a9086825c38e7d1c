-- With row security off, a policy fails the query and cannot hide rows.
SET LOCAL row_security = off;
COPY (SELECT {values} FROM {table} t WHERE {after} AND {until}) TO STDOUT (FORMAT binary);
COMMIT;
