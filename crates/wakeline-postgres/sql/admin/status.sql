SELECT cdc.fn_cdc_get_max_lsn() AS position, backlog AS backlog_bytes,
    -- Log that holds nothing for capture is released within seconds, and a little of it is normal.
    CASE WHEN backlog <= CASE WHEN why_stopped IS NULL THEN 16 << 20 ELSE 64 << 10 END THEN 0
         ELSE (SELECT extract(epoch FROM now() - commit_time) FROM wakeline.history ORDER BY commit_lsn DESC LIMIT 1) END AS lag_seconds,
    (SELECT sum(command_count) / greatest(extract(epoch FROM now() - min(start_time)), 1) FROM wakeline.scans
     WHERE end_time > now() - interval '1 minute') AS changes_per_second,
    why_stopped,
    array_remove(ARRAY[wakeline.discontinuity(), (SELECT error_message FROM cdc.dm_cdc_errors
        WHERE entry_time > now() - interval '1 minute' AND (start_lsn >= wakeline.stored_position() OR error_message LIKE 'cleanup%')
        ORDER BY entry_time DESC LIMIT 1)], NULL) AS problems
FROM wakeline.why_stopped() why_stopped, greatest(pg_current_wal_lsn() - wakeline.stored_position(), 0) backlog
