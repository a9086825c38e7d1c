-- Uses nothing of schema wakeline, whose slots can outlive it on a standby.
WITH slots AS (
    SELECT slot_name LIKE '%failover' AS is_failover, coalesce(to_jsonb(s) ->> 'synced' = 'true', false) AS is_synced,
           json_build_object('position', confirmed_flush_lsn,
                             'lost', coalesce(wal_status = 'lost' OR to_jsonb(s) ->> 'conflicting' = 'true'
                                              OR to_jsonb(s) ->> 'invalidation_reason' IS NOT NULL, false)) AS slot
    FROM pg_replication_slots s JOIN pg_database d ON d.datname = current_database()
    WHERE slot_name IN ('wakeline_' || d.oid, 'wakeline_' || d.oid || '_failover')
)
SELECT clock_timestamp() AS now,
       current_user AS role,
       pg_is_in_recovery() AS is_standby,
       current_setting('server_version_num')::int / 10000 AS major,
       CASE WHEN NOT pg_is_in_recovery() THEN left(pg_walfile_name(pg_current_wal_lsn()), 8) END AS timeline,
       EXISTS (SELECT FROM pg_tables WHERE schemaname = 'wakeline' AND tablename = 'capture') AS is_set_up,
       current_setting('wal_level') = 'logical' AS is_logical,
       current_setting('hot_standby_feedback')::boolean AS gives_feedback,
       nullif(current_setting('primary_slot_name'), '') AS physical_slot,
       EXISTS (SELECT FROM pg_stat_wal_receiver) AS is_receiving,
       (SELECT slot FROM slots WHERE NOT is_failover) AS slot,
       (SELECT slot FROM slots WHERE is_failover) AS failover_slot,
       EXISTS (SELECT FROM slots WHERE is_failover AND is_synced) AS is_failover_slot_synced
