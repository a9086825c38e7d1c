SELECT (SELECT memo FROM wakeline.guard) AS memo,
       pg_has_role(wakeline.owner(), 'USAGE') AS is_owner,
       wakeline.owner()::text AS owner,
       (SELECT json_build_object('maxtrans', maxtrans, 'maxscans', maxscans, 'continuous', continuous, 'pollinginterval', pollinginterval)
        FROM wakeline.jobs WHERE job_type = 'capture') AS capture,
       (SELECT json_build_object('retention', retention, 'threshold', threshold) FROM wakeline.jobs WHERE job_type = 'cleanup') AS cleanup,
       (SELECT max_retention FROM wakeline.jobs WHERE job_type = 'cleanup') AS max_retention,
       EXISTS (SELECT FROM wakeline.jobs WHERE job_type = 'capture' AND started) AS is_started,
       EXISTS (SELECT FROM pg_locks WHERE locktype = 'advisory' AND granted
               AND (classid::bigint << 32) + objid::bigint = wakeline.capture_lock()
               AND database = (SELECT oid FROM pg_database WHERE datname = current_database())) AS has_runner,
       wakeline.discontinuity() AS discontinuity,
       -- Capture tries again within seconds, so an older error, or one that it has got past, is over.
       (SELECT coalesce(error_message, 'only the owner may read why') FROM cdc.dm_cdc_errors
        WHERE start_lsn >= wakeline.stored_position() AND entry_time > now() - interval '30 seconds'
        ORDER BY entry_time DESC LIMIT 1) AS error,
       own.restart_lsn, own.safe_wal_size,
       (SELECT slot_name FROM pg_replication_slots WHERE restart_lsn IS NOT NULL ORDER BY restart_lsn LIMIT 1) AS oldest_slot,
       -- The standbys that the server could copy a failover slot to: only they hold back vacuum through their slot.
       ARRAY(SELECT slot_name FROM pg_replication_slots WHERE slot_type = 'physical' AND coalesce(xmin, catalog_xmin) IS NOT NULL)
           AS standby_slots,
       (SELECT sum(pg_stat_get_tuples_inserted(leaf) + 2 * pg_stat_get_tuples_updated(leaf) + pg_stat_get_tuples_deleted(leaf))::bigint
        FROM wakeline.leaves) AS rows_written,
       (SELECT sum(pg_stat_get_tuples_inserted(change_table))::bigint FROM wakeline.instances) AS rows_captured,
       (SELECT recorded_at FROM wakeline.resets WHERE kind = 'gap' ORDER BY recorded_at DESC LIMIT 1) AS gap_at,
       (SELECT cause FROM wakeline.resets WHERE kind = 'gap' ORDER BY recorded_at DESC LIMIT 1) AS gap_cause
FROM (SELECT) always LEFT JOIN pg_replication_slots own ON own.slot_name = wakeline.slot_name()
