-- The copy is temporary, and never takes one of the server's last two free slots.
SELECT (pg_copy_logical_replication_slot(wakeline.slot_name(), wakeline.slot_name() || '_' || pg_backend_pid(), true)).slot_name
WHERE (SELECT count(*) FROM pg_replication_slots) + 2 < current_setting('max_replication_slots')::int
