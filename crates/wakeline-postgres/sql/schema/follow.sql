-- Making an instance follow its source. Capture calls these inside its own transaction, when
-- it reaches the place in the log where the source changed.

CREATE FUNCTION wakeline.record_reset(wanted int, at_lsn pg_lsn, at_command int, kind text, cause text, after_lsn pg_lsn DEFAULT NULL)
RETURNS void LANGUAGE sql AS $$
    INSERT INTO wakeline.resets (instance, lsn, command, kind, cause, after_lsn)
    SELECT id, at_lsn, at_command, kind, cause, after_lsn FROM wakeline.instances WHERE id = wanted
    -- A gap in the same place says all that any other reset would.
    AND NOT EXISTS (SELECT FROM wakeline.resets r WHERE (r.instance, r.lsn, r.command, r.kind) = (wanted, at_lsn, at_command, 'gap'))
$$;

CREATE FUNCTION wakeline.rename_stored(i wakeline.instances, wanted int, new_name text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    old_name text := (SELECT stored_as FROM wakeline.columns WHERE instance = i.id AND ordinal = wanted);
BEGIN
    IF old_name <> new_name THEN
        EXECUTE format('ALTER TABLE %s RENAME %I TO %I', i.change_table, old_name, new_name);
        UPDATE wakeline.columns SET stored_as = new_name WHERE instance = i.id AND ordinal = wanted;
    END IF;
END $$;

-- The name under which a column waits, or retires, while another has its own.
CREATE FUNCTION wakeline.spare_name(c wakeline.columns) RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT format('__$%s_%s', c.ordinal, c.name)::name::text
$$;

-- Converts a column's history to a new type, if every value survives the way there and back.
CREATE FUNCTION wakeline.try_retype(i wakeline.instances, c wakeline.columns, new_type regtype) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    old_name text := format_type(c.stored_type, -1);
    new_name text := format_type(new_type, -1);
    fits     boolean;
BEGIN
    EXECUTE format('SELECT NOT EXISTS (SELECT FROM %1$s WHERE %2$I::text::%3$s::text::%4$s::text <> %2$I::text)',
                   i.change_table, c.stored_as, new_name, old_name) INTO fits;
    IF fits THEN
        EXECUTE format('ALTER TABLE %1$s ALTER %2$I TYPE %3$s USING %2$I%4$s', i.change_table, c.stored_as, new_name,
                       CASE WHEN new_type <> 'text'::regtype THEN '::text::' || new_name ELSE '::text' END);
    END IF;
    RETURN fits;
EXCEPTION WHEN data_exception OR feature_not_supported OR dependent_objects_still_exist THEN
    RETURN false;
END $$;

-- Brings an instance's columns in line with `present`, from wakeline.describe_column(), and
-- returns whether the change table changed. No value is lost: a column that is gone, or whose
-- history does not fit its new type, stays in the change table and gets no more values.
CREATE FUNCTION wakeline.reshape(wanted int, present jsonb, at_lsn pg_lsn, at_command int) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    i      wakeline.instances;
    c      wakeline.columns;
    pairs  jsonb;
    pair   record;
    kept   int[] := '{}';
    layout text := wakeline.layout(wanted);
BEGIN
    SELECT * INTO i FROM wakeline.instances WHERE id = wanted;
    -- A column is known by its name or, if that is gone, by its number: then it was renamed.
    SELECT jsonb_agg(p || jsonb_build_object('ordinal', coalesce(
        (SELECT ordinal FROM wakeline.columns WHERE instance = wanted AND end_lsn IS NULL AND name = p ->> 'name'),
        (SELECT max(ordinal) FROM wakeline.columns WHERE instance = wanted AND attnum = (p ->> 'attnum')::int
         AND NOT (end_lsn IS NULL AND present @> jsonb_build_array(jsonb_build_object('name', name))))))) INTO pairs
    FROM jsonb_array_elements(present) p;

    FOR pair IN SELECT p, p ? 'key_ordinal' AS knows_key, n.*
                FROM jsonb_array_elements(pairs) p, jsonb_populate_record(NULL::wakeline.columns, p) n
                WHERE n.ordinal IS NOT NULL OR i.all_columns OR i.version = 0
    LOOP
        SELECT * INTO c FROM wakeline.columns WHERE instance = wanted AND ordinal = pair.ordinal;
        IF NOT pair.knows_key THEN
            pair.key_ordinal := c.key_ordinal;
        END IF;
        IF c.stored_as IS NOT NULL AND c.stored_type <> pair.stored_type THEN
            IF NOT wakeline.try_retype(i, c, pair.stored_type) THEN
                c := NULL;
            END IF;
        END IF;
        IF c.ordinal IS NULL AND i.feed = 'capture' AND i.version > 0
           AND (SELECT relnatts >= 1600 FROM pg_class WHERE oid = i.change_table) THEN
            UPDATE wakeline.instances SET all_columns = false WHERE id = wanted;
            PERFORM wakeline.record_reset(wanted, at_lsn, at_command, 'gap',
                format('the change table has 1600 columns, so column %I and later ones are left out', pair.name));
            CONTINUE;
        ELSIF c.ordinal IS NULL THEN
            INSERT INTO wakeline.columns (instance, ordinal, name, type_id, source_type, stored_type, first_lsn, first_command)
            SELECT wanted, coalesce(max(ordinal), 0) + 1, pair.name, pair.type_id, pair.source_type, pair.stored_type, at_lsn, at_command
            FROM wakeline.columns WHERE instance = wanted RETURNING * INTO c;
        END IF;
        IF c.stored_as IS NULL AND (i.feed = 'capture' OR pair.key_ordinal IS NOT NULL) THEN
            c.stored_as := wakeline.spare_name(c);
            EXECUTE format('ALTER TABLE %s ADD %I %s', i.change_table, c.stored_as, format_type(pair.stored_type, -1));
        END IF;
        UPDATE wakeline.columns SET name = pair.name, stored_as = c.stored_as, type_id = pair.type_id,
            attnum = CASE WHEN pair.knows_key THEN pair.attnum ELSE coalesce(attnum, pair.attnum) END,
            source_type = pair.source_type, stored_type = pair.stored_type, key_ordinal = pair.key_ordinal,
            end_lsn = NULL, end_command = NULL
        WHERE instance = wanted AND ordinal = c.ordinal;
        kept := kept || c.ordinal;
    END LOOP;

    UPDATE wakeline.columns SET end_lsn = at_lsn, end_command = at_command, key_ordinal = NULL
    WHERE instance = wanted AND end_lsn IS NULL AND ordinal <> ALL (kept);
    -- Part of a key is no key.
    UPDATE wakeline.columns SET key_ordinal = NULL WHERE instance = wanted AND
        (SELECT count(key_ordinal) FROM wakeline.columns WHERE instance = wanted)
        < (SELECT count(p ->> 'key_ordinal') FROM jsonb_array_elements(present) p);
    PERFORM wakeline.rename_stored(i, x.ordinal, wakeline.spare_name(x)) FROM wakeline.columns x
    WHERE x.instance = wanted AND EXISTS (SELECT FROM wakeline.columns y WHERE y.instance = wanted
                                          AND y.end_lsn IS NULL AND y.name = x.stored_as AND y.ordinal <> x.ordinal);
    PERFORM wakeline.rename_stored(i, ordinal, name) FROM wakeline.columns WHERE instance = wanted AND end_lsn IS NULL;

    UPDATE wakeline.instances SET version = version + 1 WHERE id = wanted;
    IF layout IS NOT DISTINCT FROM wakeline.layout(wanted) THEN
        RETURN false;
    END IF;
    PERFORM wakeline.create_functions(wanted);
    RETURN true;
END $$;

CREATE FUNCTION wakeline.layout(wanted int) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT string_agg(format('%I %s %s', stored_as, stored_type, key_ordinal), ',' ORDER BY ordinal)
    FROM wakeline.columns WHERE instance = wanted AND stored_as IS NOT NULL
$$;

-- Follows the columns that the log itself describes, when no signal came first.
CREATE FUNCTION wakeline.follow_log(wanted int, described jsonb, at_lsn pg_lsn, at_command int) RETURNS void LANGUAGE sql AS $$
    SELECT wakeline.reshape(wanted, (
        SELECT coalesce(jsonb_agg(wakeline.describe_column(d.name, a.attnum, d.type_id, d.typmod)), '[]')
        FROM jsonb_to_recordset(described) d(name text, type_id oid, typmod int)
        LEFT JOIN pg_attribute a ON a.attrelid = i.source AND a.attname = d.name
        WHERE NOT starts_with(d.name, '__$')), at_lsn, at_command)
    FROM wakeline.instances i WHERE i.id = wanted
$$;

-- Acts on a signal from wakeline.announce().
CREATE FUNCTION wakeline.follow(wanted int, signal jsonb, at_lsn pg_lsn, at_command int) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    shape    jsonb := signal -> 'shape';
    reset    text := signal ->> 'reset';
    cause    text := signal ->> 'cause';
    was_live boolean;
    reshaped boolean := false;
    lost_rows boolean;
BEGIN
    SELECT is_live INTO was_live FROM wakeline.instances WHERE id = wanted FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        RETURN;
    END IF;
    UPDATE wakeline.instances SET is_live = true, version = version + 1,
        start_lsn = CASE WHEN was_live OR feed = 'track' THEN start_lsn ELSE at_lsn END,
        source = CASE WHEN shape <> '{}' THEN source END,
        source_schema = coalesce(shape ->> 'schema', source_schema), source_name = coalesce(shape ->> 'name', source_name)
    WHERE id = wanted;
    IF was_live AND shape <> '{}' THEN
        reshaped := wakeline.reshape(wanted, shape -> 'columns', at_lsn, at_command);
    END IF;

    WITH gone AS (DELETE FROM wakeline.leaves WHERE instance = wanted AND (shape -> 'leaves' ? leaf::text) IS NOT TRUE RETURNING has_rows)
    SELECT coalesce(bool_or(has_rows), false) INTO lost_rows FROM gone;
    INSERT INTO wakeline.leaves AS l
    SELECT wanted, key::oid, signal -> 'filled' @> to_jsonb(key::bigint) FROM jsonb_each(shape -> 'leaves')
    ON CONFLICT (instance, leaf) DO UPDATE SET has_rows = l.has_rows OR excluded.has_rows;

    IF was_live AND coalesce(reset, 'reshape') = 'reshape' AND (lost_rows OR signal -> 'filled' <> '[]') THEN
        reset := 'resync';
        cause := CASE WHEN lost_rows THEN 'a partition with rows was detached or dropped' ELSE 'a table or partition joined with rows' END;
    END IF;
    -- An obstacle that came and went in one transaction, as when a key is replaced, costs tracking only a new snapshot.
    UPDATE wakeline.resets r SET kind = 'resync' FROM wakeline.instances i
    WHERE i.id = wanted AND i.feed = 'track' AND r.instance = wanted AND r.lsn = at_lsn AND r.kind = 'gap' AND r.after_lsn IS NULL
      AND NOT EXISTS (SELECT FROM jsonb_each(shape -> 'leaves') WHERE value ->> 'obstacle' IS NOT NULL);
    IF reset IS NOT NULL THEN
        PERFORM wakeline.record_reset(wanted, at_lsn, at_command, reset, cause, (signal ->> 'after_lsn')::pg_lsn);
    END IF;
    INSERT INTO wakeline.ddl SELECT wanted, reshaped, signal ->> 'command', at_lsn, (signal ->> 'sent_at')::timestamptz
    WHERE signal ? 'command';
END $$;

-- Acts on a TRUNCATE of some of an instance's leaves.
CREATE FUNCTION wakeline.follow_truncate(wanted int, emptied oid[], at_lsn pg_lsn, at_command int) RETURNS void LANGUAGE sql AS $$
    SELECT CASE WHEN bool_and(leaf = ANY (emptied))
                THEN wakeline.record_reset(wanted, at_lsn, at_command, 'truncate', 'the table was truncated')
                ELSE wakeline.record_reset(wanted, at_lsn, at_command, 'resync', 'a partition with rows was truncated') END
    FROM wakeline.leaves WHERE instance = wanted HAVING bool_and(leaf = ANY (emptied)) OR bool_or(has_rows AND leaf = ANY (emptied));
    UPDATE wakeline.leaves SET has_rows = false WHERE instance = wanted AND leaf = ANY (emptied);
$$;
