SELECT pg_is_in_recovery() AS is_standby,
       EXISTS (SELECT FROM pg_tables WHERE schemaname = 'wakeline' AND tablename = 'capture') AS is_set_up,
       current_setting('server_version_num')::int AS version
