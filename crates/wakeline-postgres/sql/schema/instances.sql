-- Enabling and disabling tables, for both feeds.

-- `fn_cdc_get_all_changes_` and 40 bytes make the longest name that PostgreSQL keeps whole.
CREATE FUNCTION wakeline.default_name(wanted_feed text, source regclass) RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    stem text := (SELECT n.nspname || '_' || c.relname FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.oid = source);
BEGIN
    IF octet_length(stem) <= 40 AND NOT EXISTS (
        SELECT FROM wakeline.instances i JOIN pg_class c ON c.oid = i.source
        WHERE i.feed = wanted_feed AND i.name = stem AND i.source <> default_name.source) THEN
        RETURN stem;
    END IF;
    RETURN wakeline.with_suffix(stem, left(md5(source::text), 8));
END $$;

CREATE FUNCTION wakeline.with_suffix(stem text, suffix text) RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT left(stem, n) || '_' || suffix FROM generate_series(39, 0, -1) n
    WHERE octet_length(left(stem, n) || '_' || suffix) <= 40 LIMIT 1
$$;

CREATE FUNCTION wakeline.instance_named(capture_instance text) RETURNS wakeline.instances LANGUAGE plpgsql STABLE AS $$
DECLARE
    i wakeline.instances;
BEGIN
    SELECT * INTO i FROM wakeline.instances WHERE feed = 'capture' AND name = capture_instance;
    IF NOT FOUND THEN
        PERFORM wakeline.fail(format('capture instance %L does not exist', capture_instance),
                              'cdc.change_tables lists the instances.', 'undefined_object');
    END IF;
    RETURN i;
END $$;

CREATE FUNCTION wakeline.table_named(source_schema text, source_name text) RETURNS regclass LANGUAGE sql STABLE AS $$
    SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE n.nspname = source_schema AND c.relname = source_name
$$;

-- Reads `a, "B c", [D]` as names. One in brackets or quotes is exact; a bare one is too if it exists, else it is folded.
CREATE FUNCTION wakeline.parse_columns(source oid, list text) RETURNS text[] LANGUAGE sql STABLE AS $$
    SELECT coalesce(array_agg(CASE
        WHEN item ~ '^".*"$' THEN replace(substr(item, 2, length(item) - 2), '""', '"')
        WHEN item ~ '^\[.*\]$' THEN replace(substr(item, 2, length(item) - 2), ']]', ']')
        WHEN EXISTS (SELECT FROM pg_attribute WHERE attrelid = source AND attname = item) THEN item
        ELSE lower(item) END), CASE WHEN list IS NOT NULL THEN '{}'::text[] END)
    FROM regexp_matches(list, '(?:"(?:[^"]|"")*"|\[(?:[^]]|\]\])*\]|[^,"[]|["[])+?(?=,|$)', 'g') m, btrim(m[1], E' \t\r\n') item
$$;

-- Everything that stands in the way of a new instance, each with its fix.
CREATE FUNCTION wakeline.enable_problems(i wakeline.instances, column_names text[])
RETURNS TABLE (what text, fix text) LANGUAGE sql STABLE AS $$
    WITH present AS (
        SELECT c.* FROM jsonb_to_recordset(wakeline.columns_of(i.source, i.index_name)) c(name text, key_ordinal int)
    )
    SELECT what, fix FROM pg_class c, wakeline.key_of(i.source, i.index_name) key, LATERAL (VALUES
        (c.relnamespace::regnamespace::text IN ('cdc', 'wakeline', 'pg_catalog', 'information_schema'),
            format('%s belongs to Wakeline or to the server', i.source), 'Choose one of the application''s tables.'),
        (octet_length(i.name) NOT BETWEEN 1 AND 40, format('instance name %L must have 1 to 40 bytes', i.name),
            'Choose a shorter one: the names of its functions must fit in 63.'),
        (EXISTS (SELECT FROM wakeline.instances o JOIN pg_class s ON s.oid = o.source WHERE (o.feed, o.name) = (i.feed, i.name)),
            format('instance %L exists already', i.name), 'Give the new one another name.'),
        (i.feed = 'capture' AND (SELECT count(*) FROM wakeline.instances o WHERE (o.feed, o.source) = (i.feed, i.source)) >= 2,
            format('%s has two capture instances already', i.source), 'Disable one first.'),
        (i.index_name IS NOT NULL AND key IS NULL, format('%L is not a usable index of %s', i.index_name, i.source),
            'Name a unique index over NOT NULL columns that is not partial or deferrable.'),
        (i.index_name IS NULL AND key IS NULL AND (i.net_changes OR i.feed = 'track'),
            format('%s has no primary key, or only a deferrable one, which %s', i.source,
                   CASE i.feed WHEN 'track' THEN 'Change Tracking needs' ELSE 'net changes need' END),
            'Add a primary key, or capture the table without net changes.'),
        (i.filegroup_name IS NOT NULL AND NOT EXISTS (SELECT FROM pg_tablespace WHERE spcname = i.filegroup_name),
            format('tablespace %L does not exist', i.filegroup_name), 'Create it, or leave the filegroup out.'),
        (column_names = '{}', 'the column list is empty', 'Pass NULL for all columns.'),
        (i.role_name = '', 'the role name is empty', 'Pass NULL for no gating role.'),
        (i.role_name <> '' AND NOT EXISTS (SELECT FROM pg_roles WHERE rolname = i.role_name
                                           OR rolname = current_user AND (rolcreaterole OR rolsuper)),
            format('role %L does not exist, and %I cannot create it', i.role_name, current_user), format('CREATE ROLE %s;', quote_ident(i.role_name))),
        (column_names IS NULL AND EXISTS (SELECT FROM pg_attribute WHERE attrelid = i.source AND starts_with(attname, '__$')),
            format('%s has a column whose name starts with __$', i.source), 'List the other columns.'),
        (row_security_active(i.source), format('row security hides rows of %s from %I', i.source, current_user),
            format('ALTER ROLE %I BYPASSRLS;', current_user))
    ) p(holds, what, fix) WHERE c.oid = i.source AND holds
    UNION ALL
    SELECT format('%s has no column %I that the log carries', i.source, name), 'Take it out of the column list.'
    FROM unnest(column_names) name WHERE name NOT IN (SELECT name FROM present)
    UNION ALL
    SELECT format('the column list of %s lacks key column %I', i.source, name), 'Add it to the list.'
    FROM present WHERE key_ordinal IS NOT NULL AND name <> ALL (column_names) AND (i.net_changes OR i.index_name IS NOT NULL)
    UNION ALL
    SELECT obstacle, CASE WHEN obstacle LIKE 'role %' THEN format('GRANT %s TO %s;', l.relowner::regrole, wakeline.owner())
                          ELSE 'Remove that cause, or leave the table out.' END
    FROM wakeline.leaves_of(i.source) l, wakeline.obstacle(l.oid, i.has_masks) obstacle WHERE obstacle IS NOT NULL
$$;

CREATE FUNCTION wakeline.enable(i wakeline.instances, column_names text[]) RETURNS void
LANGUAGE plpgsql SET lock_timeout = '10s' AS $$
DECLARE
    shape      jsonb;
    ended      wakeline.instances;
    table_name text;
    storage    text := coalesce('TABLESPACE ' || quote_ident(i.filegroup_name), '');
BEGIN
    PERFORM wakeline.require_owner();
    PERFORM wakeline.fail(what, fix) FROM wakeline.enable_problems(i, column_names) LIMIT 1;
    BEGIN
        EXECUTE format('LOCK TABLE %s %s IN %s MODE', (SELECT CASE relkind WHEN 'r' THEN 'ONLY' END FROM pg_class WHERE oid = i.source), i.source,
            CASE WHEN i.has_masks AND EXISTS (SELECT FROM wakeline.leaves_of(i.source) WHERE relreplident <> 'f')
                 THEN 'ACCESS EXCLUSIVE' ELSE 'SHARE ROW EXCLUSIVE' END);
    EXCEPTION WHEN lock_not_available THEN
        PERFORM wakeline.fail(format('%s stayed in use by another transaction for 10 seconds', i.source),
                              'Try again when that transaction has ended; pg_stat_activity shows it.', 'lock_not_available');
    END;
    IF i.role_name IS NOT NULL AND NOT EXISTS (SELECT FROM pg_roles WHERE rolname = i.role_name) THEN
        EXECUTE format('CREATE ROLE %I', i.role_name);
    END IF;
    -- The instance of a dropped table keeps its history, but makes way.
    FOR ended IN SELECT * FROM wakeline.instances WHERE (feed, name) = (i.feed, i.name) LOOP
        PERFORM wakeline.drop_functions(ended);
        UPDATE wakeline.instances SET name = wakeline.with_suffix(name, 'dropped_' || id) WHERE id = ended.id RETURNING * INTO ended;
        EXECUTE format('ALTER TABLE %s RENAME TO %I', ended.change_table, ended.name || '_ct');
        PERFORM wakeline.create_functions(ended.id);
    END LOOP;

    INSERT INTO wakeline.instances (feed, name, source, source_schema, source_name, start_lsn, all_columns,
                                    net_changes, has_masks, role_name, index_name, filegroup_name)
    SELECT i.feed, i.name, i.source, n.nspname, c.relname,
           CASE i.feed WHEN 'track' THEN cdc.fn_cdc_get_max_lsn() ELSE pg_current_wal_insert_lsn() END,
           column_names IS NULL, i.net_changes, i.has_masks, i.role_name, i.index_name, i.filegroup_name
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.oid = i.source RETURNING * INTO i;

    table_name := format('%s.%I', CASE i.feed WHEN 'track' THEN 'wakeline' ELSE 'cdc' END, i.name || '_ct');
    PERFORM wakeline.settle(oid) FROM wakeline.leaves_of(i.source);
    shape := wakeline.shape_of(i);
    EXECUTE format('CREATE TABLE %s (__$start_lsn pg_lsn NOT NULL, __$end_lsn pg_lsn, __$seqval pg_lsn NOT NULL,'
                   ' __$operation int NOT NULL, __$update_mask bytea) %s', table_name, storage);
    UPDATE wakeline.instances SET change_table = table_name::regclass WHERE id = i.id;
    PERFORM wakeline.reshape(i.id, (SELECT coalesce(jsonb_agg(c), '[]') FROM jsonb_array_elements(shape -> 'columns') c
                                    WHERE column_names IS NULL OR c ->> 'name' = ANY (column_names)), '0/0', 0);
    -- Part of a key is no key.
    UPDATE wakeline.columns SET key_ordinal = NULL WHERE instance = i.id AND EXISTS (
        SELECT FROM jsonb_array_elements(shape -> 'columns') c WHERE c ->> 'key_ordinal' IS NOT NULL AND c ->> 'name' <> ALL (column_names));
    EXECUTE format('ALTER TABLE %s ADD __$command_id int NOT NULL', table_name);
    EXECUTE format('CREATE INDEX ON %s (__$start_lsn, __$command_id, __$operation) WITH (fillfactor = 100, deduplicate_items = off) %s', table_name, storage);
    EXECUTE format('CREATE TRIGGER truncated BEFORE TRUNCATE ON %s EXECUTE FUNCTION wakeline.on_removal()', table_name);
    EXECUTE format('CREATE TRIGGER deleted AFTER DELETE ON %s REFERENCING OLD TABLE AS removed'
                   ' EXECUTE FUNCTION wakeline.on_removal()', table_name);
    PERFORM wakeline.seal(table_name::regclass, format('(SELECT wakeline.require_read(%s))', i.id));
    PERFORM wakeline.create_functions(i.id);

    INSERT INTO wakeline.shapes SELECT i.id, fingerprint, shape FROM wakeline.fingerprints WHERE instance = i.id;
    PERFORM wakeline.announce(i.id, '{}', shape, '{}');
END $$;

CREATE FUNCTION wakeline.disable(i wakeline.instances, force boolean) RETURNS void
LANGUAGE plpgsql SET lock_timeout = '10s' AS $$
DECLARE
    has_table boolean := EXISTS (SELECT FROM pg_class WHERE oid = i.change_table);
BEGIN
    PERFORM wakeline.require_owner();
    PERFORM wakeline.require_unread_none(i, NULL, force) WHERE has_table;
    IF has_table THEN
        EXECUTE format('LOCK TABLE %s', i.change_table);
    END IF;
    PERFORM wakeline.drop_functions(i);
    IF has_table THEN
        EXECUTE format('DROP TABLE %s', i.change_table);
    END IF;
    DELETE FROM wakeline.instances WHERE id = i.id;
    DELETE FROM wakeline.shapes WHERE instance = i.id;
    PERFORM wakeline.settle(oid) FROM wakeline.leaves_of(i.source);
    INSERT INTO wakeline.signals (instance, detail) VALUES (i.id, '{}');
END $$;

CREATE PROCEDURE cdc.sp_cdc_enable_table(
    source_schema text, source_name text, capture_instance text DEFAULT NULL, supports_net_changes anycompatible DEFAULT NULL::boolean,
    role_name text DEFAULT NULL, index_name text DEFAULT NULL, captured_column_list text DEFAULT NULL,
    filegroup_name text DEFAULT NULL, allow_partition_switch anyelement DEFAULT true)
LANGUAGE plpgsql AS $$
DECLARE
    i wakeline.instances;
BEGIN
    i.source := wakeline.table_named(source_schema, source_name);
    IF i.source IS NULL THEN
        PERFORM wakeline.fail(format('table %I.%I does not exist', coalesce(source_schema, ''), coalesce(source_name, '')),
                              'Spell both names as the catalog does, without quotes.', 'undefined_table');
    END IF;
    i.feed := 'capture';
    i.name := coalesce(rtrim(capture_instance), wakeline.default_name(i.feed, i.source));
    i.net_changes := coalesce(supports_net_changes::text::boolean, wakeline.key_of(i.source, index_name) IS NOT NULL);
    i.has_masks := true;
    i.role_name := role_name;
    i.index_name := index_name;
    i.filegroup_name := filegroup_name;
    PERFORM wakeline.enable(i, wakeline.parse_columns(i.source, captured_column_list));
END $$;

CREATE PROCEDURE cdc.sp_cdc_disable_table(source_schema text, source_name text, capture_instance text, force boolean DEFAULT false)
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM wakeline.disable(i, force) FROM wakeline.instances i JOIN wakeline.sources s USING (id)
    WHERE i.feed = 'capture' AND capture_instance IN (i.name, 'all')
      AND (s.schema, s.name) = (sp_cdc_disable_table.source_schema, sp_cdc_disable_table.source_name);
    IF NOT FOUND THEN
        PERFORM wakeline.fail(format('%s.%s has no capture instance %L', source_schema, source_name, capture_instance),
                              'cdc.change_tables lists the instances.', 'undefined_object');
    END IF;
END $$;

CREATE PROCEDURE cdc.sp_cdc_disable_db(force boolean DEFAULT false) LANGUAGE plpgsql SET client_min_messages = warning AS $$
DECLARE
    slot text := wakeline.slot_name();
BEGIN
    PERFORM wakeline.require_owner();
    PERFORM wakeline.disable(i, force) FROM wakeline.instances i;
    PERFORM wakeline.evict_capture(), wakeline.await_slot();
    DROP PUBLICATION IF EXISTS wakeline;
    DROP SCHEMA cdc, wakeline CASCADE;
    -- Last, since no rollback would bring it back.
    PERFORM pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name IN (slot, slot || '_failover');
END $$;
