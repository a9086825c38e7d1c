-- The guard's part of schema wakeline.

-- One row: the job settings that the owner wants, and any pause or boost.
CREATE TABLE wakeline.guard (
    memo      jsonb NOT NULL,
    singleton boolean PRIMARY KEY DEFAULT true CHECK (singleton)
);
INSERT INTO wakeline.guard VALUES ('{}');

CREATE TABLE wakeline.journal (
    id           bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    logged_at    timestamptz NOT NULL,
    node         text NOT NULL,
    action       text NOT NULL,
    what         text NOT NULL,
    why          text NOT NULL,
    down_seconds bigint,
    outcome      text NOT NULL
);

-- After a promotion, makes capture's slot from the one that the old primary's server copied here.
-- A copy that is ahead of the change tables is of no use, and capture then records a gap as usual.
CREATE FUNCTION wakeline.adopt_failover_slot() RETURNS void LANGUAGE sql AS $$
    SELECT count(pg_copy_logical_replication_slot(slot_name, wakeline.slot_name())) FROM pg_replication_slots s
    WHERE slot_name = wakeline.slot_name() || '_failover' AND NOT temporary AND wal_status <> 'lost'
      AND to_jsonb(s) ->> 'invalidation_reason' IS NULL AND confirmed_flush_lsn <= wakeline.stored_position()
      AND NOT EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = wakeline.slot_name())
$$;

-- A failover may have lost the row that is to be updated, and given its id to another.
CREATE FUNCTION wakeline.record(known bigint, entry wakeline.journal) RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    UPDATE wakeline.journal j SET outcome = entry.outcome WHERE j.id = known AND j.action = entry.action AND j.outcome = 'started';
    IF NOT FOUND THEN
        INSERT INTO wakeline.journal (logged_at, node, action, what, why, down_seconds, outcome)
        VALUES (entry.logged_at, entry.node, entry.action, entry.what, entry.why, entry.down_seconds, entry.outcome)
        RETURNING id INTO known;
        DELETE FROM wakeline.journal j WHERE j.id <= known - 100000;
    END IF;
    RETURN known;
END $$;
