SELECT coalesce(array_agg(datname ORDER BY datname), '{}') FROM pg_database d
WHERE datallowconn AND NOT datistemplate
  AND (has_database_privilege(oid, 'CONNECT') OR EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = 'wakeline_' || d.oid))
