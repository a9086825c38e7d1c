SELECT pg_create_logical_replication_slot(wakeline.slot_name(), 'pgoutput') WHERE pg_is_in_recovery();
