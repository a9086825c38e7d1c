-- Noticing that a source has changed, and telling capture by a signal.
--
-- The event trigger calls this inside the DDL's own transaction, so the signal has the DDL's
-- place in the log. Without one, capture calls it every few seconds and before every marker:
-- the signal comes later than the DDL, and any resync that it orders covers the time between.

-- Cheap to compute for every instance, and different whenever its shape may be.
CREATE VIEW wakeline.fingerprints AS
    SELECT i.id AS instance, md5(concat(
        (SELECT sum(xmin::text::bigint) FROM pg_enum), ':', (SELECT sum(xmin::text::bigint) FROM pg_publication), ':',
        (SELECT string_agg(concat_ws(':', c.oid, c.xmin, c.relfilenode,
             (SELECT nspname FROM pg_namespace WHERE oid = c.relnamespace),
             (SELECT sum(xmin::text::bigint) FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0),
             (SELECT sum(xmin::text::bigint) FROM pg_index WHERE indrelid = c.oid),
             (SELECT sum(oid::bigint) FROM pg_publication_rel WHERE prrelid = c.oid)), ',' ORDER BY c.oid)
         FROM pg_class c WHERE c.oid = ANY (CASE (SELECT relkind FROM pg_class WHERE oid = i.source)
             WHEN 'p' THEN ARRAY(SELECT wakeline.members(i.source)) ELSE ARRAY[i.source::oid] END)))) AS fingerprint
    FROM wakeline.instances i;

-- A source as it is now; an empty object if it has been dropped.
CREATE FUNCTION wakeline.shape_of(i wakeline.instances) RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT coalesce((
        SELECT jsonb_build_object('schema', n.nspname, 'name', c.relname,
            'columns', wakeline.columns_of(c.oid, i.index_name),
            'leaves', (SELECT coalesce(jsonb_object_agg(l.oid::text, jsonb_build_object(
                           'file', l.relfilenode, 'membership', wakeline.membership(l.oid),
                           'obstacle', CASE WHEN wakeline.membership(l.oid) IS NULL
                                            THEN wakeline.obstacle(l.oid, wakeline.needs_full(l.oid))
                                            WHEN i.feed = 'track' AND wakeline.key_of(c.oid, NULL) IS NULL
                                            THEN format('%s has no primary key to track', i.source) END)), '{}')
                       FROM wakeline.leaves_of(c.oid) l))
        FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.oid = i.source), '{}')
$$;

-- Each difference between two shapes, with the reset that it calls for, if any.
CREATE FUNCTION wakeline.differences(i wakeline.instances, old jsonb, new jsonb)
RETURNS TABLE (what text, reset text) LANGUAGE sql STABLE AS $$
    WITH leaves AS (
        SELECT key::oid AS leaf, o.value AS o, n.value AS n
        FROM jsonb_each(old -> 'leaves') o FULL JOIN jsonb_each(new -> 'leaves') n USING (key)
    ), columns AS (
        SELECT o, n, i.all_columns OR EXISTS (
                   SELECT FROM wakeline.columns c WHERE c.instance = i.id AND c.end_lsn IS NULL
                   AND (c.attnum = coalesce(o -> 'attnum', n -> 'attnum')::int OR c.name = n ->> 'name')) AS is_captured,
               EXISTS (SELECT FROM leaves l WHERE l.o -> 'file' <> l.n -> 'file') AS was_rewritten,
               (SELECT count(*) FROM jsonb_array_elements(new -> 'columns') x WHERE x -> 'name' = n -> 'name'
                AND old -> 'columns' @> jsonb_build_array(jsonb_build_object('name', x -> 'name'))) > 0 AS name_was_known
        FROM jsonb_array_elements(old -> 'columns') o FULL JOIN jsonb_array_elements(new -> 'columns') n
            ON o -> 'attnum' = n -> 'attnum'
    )
    SELECT 'the table was dropped', 'truncate' WHERE new = '{}' AND old <> '{}'
    UNION ALL
    SELECT * FROM (
        SELECT format('the table became %I.%I', new ->> 'schema', new ->> 'name'), NULL
        WHERE (old -> 'schema', old -> 'name') <> (new -> 'schema', new -> 'name')
        UNION ALL
        SELECT format('column %I %s', coalesce(o, n) ->> 'name', d.what), CASE WHEN is_captured THEN d.reset END
        FROM columns, LATERAL (VALUES
            (o IS NULL, 'was added', CASE WHEN name_was_known THEN 'resync'
                                          WHEN (n -> 'is_filled')::boolean OR was_rewritten THEN 'reshape' END),
            (n IS NULL, 'was dropped', NULL),
            (o -> 'name' <> n -> 'name', 'was renamed to ' || quote_ident(n ->> 'name'), 'reshape'),
            (o -> 'source_type' <> n -> 'source_type', format('became %s', n ->> 'source_type'),
                CASE WHEN o -> 'stored_type' <> n -> 'stored_type' AND NOT ARRAY[o ->> 'stored_type', n ->> 'stored_type']::oid[]
                          <@ ARRAY['text'::regtype, 'varchar'::regtype]::oid[] THEN 'resync' END),
            (o -> 'version' <> n -> 'version' AND was_rewritten, 'was rewritten', 'resync'),
            (o -> 'type_id' = n -> 'type_id' AND NOT n -> 'labels' @> (o -> 'labels'), 'had a label renamed', 'resync'),
            (coalesce(o -> 'key_ordinal', 'null') <> coalesce(n -> 'key_ordinal', 'null'), 'joined or left the key', 'resync')
        ) d(happened, what, reset)
        WHERE d.happened
        UNION ALL
        SELECT d.what, d.reset FROM leaves, LATERAL (VALUES
            (n ->> 'obstacle' IS NOT NULL AND o ->> 'obstacle' IS NULL, n ->> 'obstacle', 'gap'),
            (n ->> 'obstacle' IS NULL AND o ->> 'membership' IS NOT NULL AND o -> 'membership' <> n -> 'membership',
                format('%s was taken out of publication wakeline', leaf::regclass), 'gap'),
            -- Whether these two need a resync depends on the rows, which wakeline.follow() knows.
            (o ->> 'membership' IS NULL AND n ->> 'membership' IS NOT NULL, format('%s joined the capture', leaf::regclass), NULL),
            (n IS NULL, 'a partition was detached or dropped', NULL)
        ) d(happened, what, reset)
        WHERE d.happened
    ) changes WHERE new <> '{}'
$$;

-- Sends capture the shape of an instance's source, with what `detail` says about it.
CREATE FUNCTION wakeline.announce(wanted int, previous jsonb, shape jsonb, detail jsonb) RETURNS void LANGUAGE sql AS $$
    INSERT INTO wakeline.signals (instance, detail)
    SELECT wanted, detail || jsonb_build_object('shape', shape, 'sent_at', now(), 'filled', ARRAY(
        SELECT key::bigint FROM jsonb_each(shape -> 'leaves')
        WHERE CASE WHEN value ->> 'membership' IS NOT NULL AND previous -> 'leaves' -> key ->> 'membership' IS NULL
                   THEN pg_relation_size(key::oid) > 0 END))
$$;

CREATE FUNCTION wakeline.notice(wanted int, command text) RETURNS void LANGUAGE plpgsql SET lock_timeout = '2s' AS $$
DECLARE
    i      wakeline.instances;
    old    jsonb;
    new    jsonb;
    seen   text;
    leaf   oid;
    detail jsonb;
    is_settled boolean := true;
BEGIN
    SELECT shape INTO old FROM wakeline.shapes WHERE instance = wanted FOR UPDATE;
    SELECT * INTO i FROM wakeline.instances WHERE id = wanted;
    IF old IS NULL THEN
        RETURN;
    END IF;
    FOR leaf IN SELECT oid FROM wakeline.leaves_of(i.source) UNION SELECT jsonb_object_keys(old -> 'leaves')::oid LOOP
        BEGIN
            PERFORM wakeline.settle(leaf);
        EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
            is_settled := false;
        END;
    END LOOP;
    SELECT wakeline.shape_of(i), fingerprint INTO new, seen FROM wakeline.fingerprints WHERE instance = wanted;
    UPDATE wakeline.shapes SET shape = new, fingerprint = CASE WHEN is_settled THEN seen END WHERE instance = wanted;

    SELECT jsonb_build_object('command', coalesce(command, '-- ' || string_agg(what, '; ')),
        'cause', string_agg(what, '; ') FILTER (WHERE reset IS NOT NULL),
        'reset', (array_agg(reset ORDER BY array_position('{gap,truncate,resync,reshape}', reset)))[1])
    INTO detail FROM wakeline.differences(i, old, new) HAVING count(*) > 0;
    IF detail IS NOT NULL THEN
        PERFORM wakeline.announce(wanted, old, new, detail);
    END IF;
END $$;

-- Notices each instance whose fingerprint has changed, of those in `among` or of all. One that
-- another transaction holds is left for that transaction, or for the next call.
-- Returns whether nothing was left.
CREATE FUNCTION wakeline.notice_all(command text DEFAULT NULL, among int[] DEFAULT NULL) RETURNS boolean
LANGUAGE plpgsql SET jit = off AS $$
DECLARE
    changed int;
    is_done boolean := true;
BEGIN
    FOR changed IN
        SELECT instance FROM wakeline.shapes s WHERE (among IS NULL OR instance = ANY (among))
        AND s.fingerprint IS DISTINCT FROM (SELECT fingerprint FROM wakeline.fingerprints f WHERE f.instance = s.instance)
        ORDER BY instance
    LOOP
        BEGIN
            PERFORM wakeline.notice(changed, command);
        EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
            is_done := false;
        END;
    END LOOP;
    RETURN is_done AND NOT EXISTS (SELECT FROM wakeline.shapes WHERE fingerprint IS NULL);
END $$;

-- Never fails the application's DDL: whatever it misses, capture notices a little later.
CREATE FUNCTION wakeline.on_ddl() RETURNS event_trigger LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
    callers text;
BEGIN
    -- Wakeline's own DDL needs no notice.
    GET DIAGNOSTICS callers = PG_CONTEXT;
    IF callers ~ ' wakeline\.(settle|enable|disable|reshape|create_publication|create_slot)\(' THEN
        RETURN;
    ELSIF tg_event = 'sql_drop' THEN
        -- ALTER is seen again, finished, at ddl_command_end.
        IF tg_tag LIKE 'DROP %' AND EXISTS (SELECT FROM pg_event_trigger_dropped_objects()
               WHERE NOT is_temporary AND object_type IN ('table', 'table column', 'index', 'table constraint')
                 AND schema_name NOT IN ('cdc', 'wakeline')) THEN
            PERFORM wakeline.notice_all(current_query());
        END IF;
    ELSIF tg_tag ~ '^(ALTER (TYPE|DOMAIN|SCHEMA)|(CREATE|ALTER) PUBLICATION)$' THEN
        PERFORM wakeline.notice_all(current_query());
    ELSIF tg_tag ~ '^(CREATE|ALTER) (FOREIGN )?TABLE$' THEN
        PERFORM wakeline.notice_all(current_query(), CASE WHEN NOT bool_or(c.relhassubclass) THEN array_agg(i.id) END)
        FROM pg_event_trigger_ddl_commands() d
        JOIN pg_class c ON d.classid = 'pg_class'::regclass AND c.oid = d.objid AND c.relpersistence <> 't'
        LEFT JOIN LATERAL wakeline.instances_over(c.oid) i ON true
        HAVING count(i.id) > 0 OR bool_or(c.relhassubclass);
    END IF;
EXCEPTION WHEN OTHERS THEN
    RAISE WARNING 'wakeline could not follow this command at once: %', SQLERRM;
END $$;
