SELECT pg_postmaster_start_time()::text AS server, wakeline.stored_position() AS position, cdc.fn_cdc_get_max_lsn() AS head
