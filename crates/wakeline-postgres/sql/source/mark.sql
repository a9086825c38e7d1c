SELECT id, after_lsn, xid, pg_postmaster_start_time()::text AS server FROM wakeline.mark($1)
