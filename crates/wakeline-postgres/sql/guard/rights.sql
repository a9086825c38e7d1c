SELECT (SELECT rolsuper OR rolreplication FROM pg_roles WHERE rolname = current_user) AS may_replicate,
       current_setting('max_slot_wal_keep_size') = '-1' AS is_uncapped,
       coalesce(has_function_privilege(to_regprocedure('pg_log_standby_snapshot()'), 'EXECUTE'), true) AS may_log_snapshot,
       current_setting('max_replication_slots')::int - (SELECT count(*) FROM pg_replication_slots) AS free_slots,
       ARRAY(SELECT slot_name FROM pg_replication_slots WHERE slot_type = 'physical') AS physical_slots,
       ARRAY(SELECT slot_name FROM pg_replication_slots
             WHERE NOT active AND slot_name !~ '^wakeline_\d+$' AND pg_current_wal_lsn() - restart_lsn > 2 ^ 30) AS abandoned_slots
