SELECT current_user AS user, current_setting('wal_level') AS wal_level,
       rolsuper OR rolreplication OR EXISTS (SELECT FROM pg_roles r WHERE r.rolname = 'rds_replication' AND pg_has_role(r.oid, 'USAGE')) AS can_replicate,
       has_database_privilege(current_database(), 'CREATE') AS can_create,
       (SELECT count(*) FROM pg_replication_slots) < current_setting('max_replication_slots')::int AS has_free_slot,
       current_setting('max_wal_senders')::int > 0 AS has_senders,
       EXISTS (SELECT FROM pg_tables WHERE schemaname = 'wakeline' AND tablename = 'capture') AS is_set_up,
       (SELECT nspowner::regrole::text FROM pg_namespace WHERE nspname = 'wakeline' AND NOT pg_has_role(nspowner, 'USAGE')) AS other_owner,
       ARRAY(SELECT 'schema ' || nspname FROM pg_namespace WHERE nspname IN ('cdc', 'wakeline')
             UNION ALL SELECT 'publication wakeline' FROM pg_publication WHERE pubname = 'wakeline') AS taken
FROM pg_roles WHERE rolname = current_user
