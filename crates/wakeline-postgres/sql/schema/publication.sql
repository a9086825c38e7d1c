-- Keeping the publication and each table's replica identity as the instances need them.

CREATE FUNCTION wakeline.membership(leaf oid) RETURNS oid LANGUAGE sql STABLE AS $$
    SELECT r.oid FROM pg_publication_rel r JOIN pg_publication p ON p.oid = r.prpubid
    WHERE r.prrelid = leaf AND p.pubname = 'wakeline'
$$;

-- Differs after any change to the publication itself, even one that was undone.
CREATE FUNCTION wakeline.publication_fingerprint() RETURNS text LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT concat_ws(':', p.oid, p.xmin, r.oid) FROM pg_publication p
            LEFT JOIN pg_publication_rel r ON r.prpubid = p.oid AND r.prrelid = 'wakeline.signals'::regclass WHERE p.pubname = 'wakeline');
END $$;

CREATE FUNCTION wakeline.create_publication() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    DROP PUBLICATION IF EXISTS wakeline;
    CREATE PUBLICATION wakeline FOR TABLE ONLY wakeline.signals;
    IF wakeline.is_streamed('s') THEN
        EXECUTE 'ALTER PUBLICATION wakeline SET (publish_generated_columns = stored)';
    END IF;
    EXECUTE format('ALTER PUBLICATION wakeline OWNER TO %s', wakeline.owner());
    UPDATE wakeline.capture SET publication = wakeline.publication_fingerprint();
END $$;

-- The instances that take the changes of `leaf`.
CREATE FUNCTION wakeline.instances_over(leaf oid) RETURNS SETOF wakeline.instances LANGUAGE sql STABLE AS $$
    SELECT * FROM wakeline.instances WHERE source::oid = ANY (leaf || ARRAY(SELECT pg_partition_ancestors(leaf)::oid))
$$;

-- Whether the log must hold whole old rows of `leaf`. Tracking needs only the primary key.
CREATE FUNCTION wakeline.needs_full(leaf oid) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT EXISTS (SELECT FROM wakeline.instances_over(leaf) WHERE has_masks)
        OR wakeline.key_of(leaf, NULL) IS NULL
        OR (SELECT relreplident = 'i' FROM pg_class WHERE oid = leaf)
$$;

-- Publishes `leaf` if an instance wants it and the application's writes would still work.
-- Otherwise takes it out and gives back its replica identity.
CREATE FUNCTION wakeline.settle(leaf regclass) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    is_wanted  boolean := EXISTS (SELECT FROM wakeline.instances_over(leaf));
    needs_full boolean := is_wanted AND wakeline.needs_full(leaf);
    present    text;
    original   text;
BEGIN
    SELECT CASE c.relreplident WHEN 'd' THEN 'DEFAULT' WHEN 'f' THEN 'FULL' ELSE coalesce(
               (SELECT format('USING INDEX %I', i.relname) FROM pg_index x JOIN pg_class i ON i.oid = x.indexrelid
                WHERE x.indrelid = leaf AND x.indisreplident), 'NOTHING') END
    INTO present FROM pg_class c WHERE c.oid = leaf AND c.relkind = 'r';
    -- Capture makes a dropped publication again, and settles every table then.
    IF wakeline.publication_fingerprint() IS NULL AND is_wanted THEN
        RETURN;
    END IF;
    is_wanted := is_wanted AND present IS NOT NULL AND wakeline.obstacle(leaf, needs_full) IS NULL;

    IF is_wanted AND present <> 'FULL' AND (needs_full OR present = 'NOTHING') THEN
        INSERT INTO wakeline.identities VALUES (leaf, present) ON CONFLICT DO NOTHING;
        EXECUTE format('ALTER TABLE ONLY %s REPLICA IDENTITY %s', leaf, CASE WHEN needs_full THEN 'FULL' ELSE 'DEFAULT' END);
    END IF;
    IF is_wanted AND wakeline.membership(leaf) IS NULL THEN
        -- Adding a table does not wait for its writers, whose changes would be left out.
        EXECUTE format('LOCK TABLE ONLY %s IN SHARE ROW EXCLUSIVE MODE', leaf);
        EXECUTE format('ALTER PUBLICATION wakeline ADD TABLE ONLY %s', leaf);
    ELSIF NOT is_wanted AND wakeline.membership(leaf) IS NOT NULL THEN
        EXECUTE format('ALTER PUBLICATION wakeline DROP TABLE ONLY %s', leaf);
    END IF;
    IF NOT is_wanted OR NOT needs_full AND present = 'FULL' THEN
        DELETE FROM wakeline.identities WHERE identities.leaf = settle.leaf AND (clause = 'DEFAULT' OR NOT is_wanted)
        RETURNING clause INTO original;
        -- Another publication may have come to rely on FULL for a table with no key.
        IF original IS NOT NULL AND present IS NOT NULL AND (wakeline.key_of(leaf, NULL) IS NOT NULL AND original <> 'NOTHING'
           OR NOT EXISTS (SELECT FROM pg_publication p, pg_get_publication_tables(p.pubname::text) t WHERE t.relid = leaf)) THEN
            BEGIN
                EXECUTE format('ALTER TABLE ONLY %s REPLICA IDENTITY %s', leaf, original);
            EXCEPTION WHEN undefined_object THEN
                EXECUTE format('ALTER TABLE ONLY %s REPLICA IDENTITY DEFAULT', leaf);
            END;
        END IF;
    END IF;
END $$;
