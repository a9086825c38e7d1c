SELECT wakeline.stored_position() AS stored, pg_current_wal_flush_lsn() AS flushed,
       extract(epoch FROM clock_timestamp() - (SELECT commit_time FROM wakeline.history ORDER BY commit_lsn DESC LIMIT 1))::float8
           AS since_last_commit
