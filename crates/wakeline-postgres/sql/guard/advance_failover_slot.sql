-- Change rows come later in the log than their changes. So read the stored position, wait until every
-- standby has the log that was written by then, and only then move the slot there.
DO $$
DECLARE
    stored  pg_lsn := wakeline.stored_position();
    written pg_lsn;
BEGIN
    -- In a backlog, capture's commits are not yet on disk. This one takes them there.
    IF pg_current_wal_insert_lsn() > pg_current_wal_flush_lsn() THEN
        SET LOCAL synchronous_commit = local;
        UPDATE wakeline.capture SET idle_lsn = idle_lsn;
        COMMIT;
    END IF;
    written := pg_current_wal_flush_lsn();
    FOR try IN 1..100 LOOP
        IF (SELECT bool_and(restart_lsn >= written) FROM pg_replication_slots
            WHERE slot_type = 'physical' AND coalesce(xmin, catalog_xmin) IS NOT NULL AND active) THEN
            PERFORM pg_replication_slot_advance(slot_name, least(stored, confirmed_flush_lsn + 1073741824)) FROM pg_replication_slots
            WHERE slot_name = wakeline.slot_name() || '_failover' AND confirmed_flush_lsn < stored;
            RETURN;
        END IF;
        PERFORM pg_sleep(0.02);
    END LOOP;
END $$;
