SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots s JOIN pg_database d ON d.datname = current_database()
WHERE slot_name = 'wakeline_' || d.oid AND pg_is_in_recovery();
