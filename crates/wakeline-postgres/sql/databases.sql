SELECT coalesce(array_agg(datname ORDER BY datname), '{}') FROM pg_database
WHERE datallowconn AND NOT datistemplate AND has_database_privilege(oid, 'CONNECT')
