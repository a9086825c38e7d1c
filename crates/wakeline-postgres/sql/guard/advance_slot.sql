-- Never past this standby's own change tables, and a gigabyte at a time.
SELECT pg_replication_slot_advance(slot_name, least(stored, confirmed_flush_lsn + 1073741824))
FROM pg_replication_slots, wakeline.stored_position() stored
WHERE slot_name = wakeline.slot_name() AND pg_is_in_recovery() AND NOT active AND confirmed_flush_lsn < stored;
