SELECT lineage, (SELECT max(began_at)::text FROM wakeline.epochs) AS epoch, pg_postmaster_start_time()::text AS server,
       (SELECT count(*) FROM wakeline.signals WHERE id = ANY ($1::uuid[])) = cardinality($1::uuid[]) AS has_marks
FROM wakeline.capture
