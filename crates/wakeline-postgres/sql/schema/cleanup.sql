-- Consumers, and the cleanup that waits for them.
--
-- An instance's low end moves first, together with the newest change that it gives up, and rows
-- go afterwards. A reader that checks after reading therefore sees any purge that touched its read.

-- `instance_names` are capture instances; NULL means all of them.
CREATE PROCEDURE cdc.register_consumer(name text, lsn pg_lsn, instance_names text[] DEFAULT NULL) LANGUAGE sql AS $$
    SELECT wakeline.register(name, 'capture', lsn, (SELECT array_agg((wakeline.instance_named(n)).id) FROM unnest(instance_names) n))
$$;

CREATE PROCEDURE cdc.register_tracking_consumer(name text, version bigint, tables regclass[] DEFAULT NULL) LANGUAGE sql AS $$
    SELECT wakeline.register(name, 'track', wakeline.lsn_of(version), (SELECT array_agg((wakeline.tracking_of(t)).id) FROM unnest(tables) t))
$$;

CREATE FUNCTION wakeline.register(name text, feed text, lsn pg_lsn, instances int[]) RETURNS void LANGUAGE sql AS $$
    INSERT INTO wakeline.consumers (name, feed, position, instances) VALUES (name, feed, lsn, instances)
    ON CONFLICT ON CONSTRAINT consumers_pkey
    DO UPDATE SET position = excluded.position, instances = excluded.instances, registered_at = now()
$$;

CREATE PROCEDURE cdc.drop_consumer(name text) LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM wakeline.consumers WHERE consumers.name = drop_consumer.name;
    IF NOT FOUND THEN
        PERFORM wakeline.fail(format('there is no consumer %L that %I may drop', name, current_user), 'cdc.consumers lists them.', 'undefined_object');
    END IF;
END $$;

CREATE FUNCTION wakeline.consumers_of(i wakeline.instances) RETURNS SETOF wakeline.consumers LANGUAGE sql STABLE AS $$
    SELECT * FROM wakeline.consumers WHERE feed = i.feed AND (instances IS NULL OR i.id = ANY (instances))
$$;

-- The newest change row or reset of an instance before `before`, or of all.
CREATE FUNCTION wakeline.newest_change(i wakeline.instances, before pg_lsn) RETURNS pg_lsn LANGUAGE plpgsql STABLE AS $$
DECLARE
    newest pg_lsn;
BEGIN
    before := coalesce(before, 'FFFFFFFF/FFFFFFFF');
    EXECUTE format('SELECT max(__$start_lsn) FROM %s WHERE __$start_lsn < $1', i.change_table) INTO newest USING before;
    RETURN greatest(newest, (SELECT max(lsn) FROM wakeline.resets WHERE instance = i.id AND lsn < before));
END $$;

CREATE FUNCTION wakeline.require_unread_none(i wakeline.instances, before pg_lsn, force boolean) RETURNS void LANGUAGE sql STABLE AS $$
    SELECT wakeline.fail(format('consumer %L has not read all of these changes of %s', name, i.name),
                         'Let it catch up, drop it with cdc.drop_consumer, or pass force => true.', 'object_in_use')
    FROM wakeline.consumers_of(i) WHERE force IS NOT TRUE AND position < wakeline.newest_change(i, before)
$$;

CREATE FUNCTION wakeline.raise_low_end(i wakeline.instances, mark pg_lsn) RETURNS void LANGUAGE sql AS $$
    UPDATE wakeline.instances SET purged_lsn = greatest(purged_lsn, wakeline.newest_change(i, mark)),
                                  start_lsn = CASE feed WHEN 'capture' THEN greatest(start_lsn, mark) ELSE start_lsn END
    WHERE id = i.id;
    DELETE FROM wakeline.resets WHERE instance = i.id AND lsn < mark;
$$;

-- Deletes up to `threshold` rows from `low` to `high`, and returns where to go on, or NULL when done.
CREATE FUNCTION wakeline.delete_some(target regclass, lsn_column text, low pg_lsn, high pg_lsn, threshold bigint) RETURNS pg_lsn
LANGUAGE plpgsql AS $$
DECLARE
    reached pg_lsn;
BEGIN
    EXECUTE format('WITH gone AS (DELETE FROM %1$s WHERE ctid = ANY (ARRAY('
                   '    SELECT ctid FROM %1$s WHERE %2$I BETWEEN $1 AND $2 ORDER BY %2$I LIMIT $3)) RETURNING %2$I)'
                   ' SELECT max(%2$I) FROM gone', target, lsn_column) INTO reached USING low, high, threshold;
    RETURN reached;
END $$;

CREATE PROCEDURE cdc.sp_cdc_cleanup_change_table(capture_instance text, low_water_mark pg_lsn, threshold bigint DEFAULT 5000,
                                                 force boolean DEFAULT false)
LANGUAGE plpgsql AS $$
DECLARE
    i    wakeline.instances := wakeline.instance_named(capture_instance);
    mark pg_lsn := coalesce(low_water_mark, i.start_lsn);
    low  pg_lsn := '0/0';
BEGIN
    PERFORM wakeline.require_owner();
    PERFORM wakeline.fail(message) FROM (VALUES
        ((threshold > 0) IS NOT TRUE, 'threshold must be above 0'),
        (low_water_mark NOT BETWEEN i.start_lsn AND cdc.fn_cdc_get_max_lsn(),
            format('low_water_mark %s is outside the range of %s, %s to %s', mark, i.name, i.start_lsn, cdc.fn_cdc_get_max_lsn()))
    ) p(holds, message) WHERE holds;
    PERFORM wakeline.require_unread_none(i, low_water_mark, force) WHERE low_water_mark IS NOT NULL;
    PERFORM wakeline.raise_low_end(i, mark);
    WHILE low IS NOT NULL LOOP
        low := wakeline.delete_some(i.change_table, '__$start_lsn', low, mark - 1, threshold);
    END LOOP;
END $$;

-- The first transaction captured within the last `minutes`, or else the newest, which always stays.
CREATE FUNCTION wakeline.first_within(minutes bigint) RETURNS pg_lsn LANGUAGE sql STABLE AS $$
    SELECT coalesce((SELECT commit_lsn FROM wakeline.transactions WHERE captured_at >= now() - minutes * interval '1 minute'
                     ORDER BY commit_lsn LIMIT 1), cdc.fn_cdc_get_max_lsn())
$$;

-- Moves every low end, and returns what is then to be deleted. Retention counts from capture,
-- so a backlog is not purged as it lands.
CREATE FUNCTION wakeline.begin_cleanup() RETURNS TABLE (target regclass, lsn_column text, high pg_lsn) LANGUAGE plpgsql AS $$
DECLARE
    job     wakeline.jobs;
    i       wakeline.instances;
    expired pg_lsn;
    overdue pg_lsn;
    mark    pg_lsn;
    lowest  pg_lsn;
BEGIN
    SELECT * INTO STRICT job FROM wakeline.jobs WHERE job_type = 'cleanup';
    job.max_retention := greatest(job.retention, coalesce(job.max_retention, job.retention + 14 * 24 * 60));
    expired := wakeline.first_within(job.retention);
    overdue := wakeline.first_within(job.max_retention);
    lowest := expired;
    FOR i IN SELECT * FROM wakeline.instances WHERE is_live ORDER BY id LOOP
        mark := greatest(overdue, least(expired, (SELECT min(position) FROM wakeline.consumers_of(i))));
        lowest := least(lowest, mark);
        IF mark > i.start_lsn THEN
            PERFORM wakeline.raise_low_end(i, mark);
        END IF;
        RETURN QUERY SELECT i.change_table, '__$start_lsn', greatest(mark, i.start_lsn) - 1;
    END LOOP;
    UPDATE wakeline.capture SET cleaned_lsn = lowest WHERE cleaned_lsn < lowest;
    DELETE FROM wakeline.signals WHERE sent_at < (SELECT commit_time FROM wakeline.transactions WHERE commit_lsn = overdue) - interval '1 day';
    RETURN QUERY SELECT 'wakeline.transactions'::regclass, 'commit_lsn', lowest - 1;
END $$;

-- Rows that an owner removes by hand are a gap for whoever had not read them, like those that cleanup takes.
CREATE FUNCTION wakeline.on_removal() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    i      wakeline.instances;
    newest pg_lsn;
BEGIN
    SELECT * INTO i FROM wakeline.instances WHERE change_table = tg_relid;
    IF tg_op = 'TRUNCATE' THEN
        PERFORM wakeline.raise_low_end(i, wakeline.newest_change(i, NULL) + 1);
    ELSE
        SELECT max(__$start_lsn) INTO newest FROM removed;
        UPDATE wakeline.instances SET purged_lsn = newest
        WHERE id = i.id AND purged_lsn < newest AND EXISTS (SELECT FROM wakeline.consumers_of(i) WHERE position < newest);
    END IF;
    RETURN NULL;
END $$;
