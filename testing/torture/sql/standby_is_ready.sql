SELECT confirmed_flush_lsn <= wakeline.stored_position() FROM pg_replication_slots WHERE slot_name = wakeline.slot_name()
