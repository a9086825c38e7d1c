-- Reading the catalog. Nothing here locks a user's table, so nothing waits behind DDL.

-- The built-in type in which a change table keeps values of `source_type`. A user's type there
-- would block DROP TYPE, and would reject the history of a renamed label.
CREATE FUNCTION wakeline.stored_type(source_type oid) RETURNS regtype LANGUAGE plpgsql STABLE AS $$
DECLARE
    t pg_type;
BEGIN
    SELECT * INTO t FROM pg_type WHERE oid = source_type;
    IF t.typtype = 'd' THEN
        RETURN wakeline.stored_type(t.typbasetype);
    ELSIF t.oid < 10000 AND t.typtype IN ('b', 'r', 'm') AND t.typname !~ '^_?(reg|aclitem|pg_n|pg_d|pg_m|pg_b|gtsv)'
          AND (t.typelem = 0 OR wakeline.stored_type(t.typelem) = t.typelem) THEN
        RETURN t.oid;
    ELSIF t.typinput = 'array_in'::regproc AND t.typdelim IN (',', ';') THEN
        RETURN coalesce((SELECT nullif(typarray, 0) FROM pg_type
                         WHERE oid = wakeline.stored_type(t.typelem) AND typdelim = t.typdelim),
                        CASE t.typdelim WHEN ',' THEN 'text[]' ELSE 'text' END::regtype);
    END IF;
    RETURN 'text'::regtype;
END $$;

-- Whether a value's binary form is also that of its stored type, but for an array's element type.
CREATE FUNCTION wakeline.has_binary_form(source_type oid) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
DECLARE
    t pg_type;
BEGIN
    SELECT * INTO t FROM pg_type WHERE oid = source_type;
    RETURN coalesce(CASE
        WHEN t.typtype = 'd' THEN wakeline.has_binary_form(t.typbasetype)
        -- The binary input of xml depends on xmloption, and that of an empty vector is refused.
        WHEN t.typname IN ('xml', 'int2vector', 'oidvector') THEN false
        WHEN t.typinput = 'array_in'::regproc THEN wakeline.has_binary_form(t.typelem)
            AND (SELECT typelem FROM pg_type WHERE oid = wakeline.stored_type(t.oid)) = wakeline.stored_type(t.typelem)
        ELSE t.typtype = 'e' OR t.typsend = 'textsend'::regproc OR t.typsend <> 0 AND wakeline.stored_type(t.oid) = t.oid
    END, false);
END $$;

-- A table, and its partitions at any depth.
CREATE FUNCTION wakeline.members(source oid) RETURNS SETOF oid LANGUAGE sql STABLE ROWS 2 AS $$
    WITH RECURSIVE tree(member) AS (
        SELECT source
        UNION ALL
        SELECT h.inhrelid FROM tree JOIN pg_inherits h ON h.inhparent = tree.member
        WHERE (SELECT relispartition FROM pg_class WHERE oid = h.inhrelid))
    SELECT member FROM tree
$$;

-- The members that hold rows.
CREATE FUNCTION wakeline.leaves_of(source oid) RETURNS SETOF pg_class LANGUAGE sql STABLE ROWS 2 AS $$
    SELECT * FROM pg_class WHERE oid = ANY (ARRAY(SELECT wakeline.members(source))) AND relkind <> 'p'
$$;

-- The columns of the named unique index, or else of the primary key. A deferrable key lets two
-- rows share it for a while, so it counts as none.
CREATE FUNCTION wakeline.key_of(source oid, index_name text) RETURNS int[] LANGUAGE sql STABLE AS $$
    SELECT key FROM pg_index x JOIN pg_class c ON c.oid = x.indexrelid,
        LATERAL (SELECT ARRAY(SELECT unnest(x.indkey) LIMIT x.indnkeyatts)::int[]) k(key)
    WHERE x.indrelid = source AND x.indisunique AND x.indimmediate AND x.indisvalid
      AND x.indpred IS NULL AND x.indexprs IS NULL
      AND CASE WHEN index_name IS NULL THEN x.indisprimary ELSE c.relname = index_name END
      AND NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = source AND attnum = ANY (key)
                      AND NOT (attnotnull AND wakeline.is_streamed(attgenerated)))
$$;

CREATE FUNCTION wakeline.is_streamed(generated "char") RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT generated = '' OR generated = 's' AND current_setting('server_version_num')::int >= 180000
$$;

CREATE FUNCTION wakeline.describe_column(name text, attnum int, type_id oid, typmod int) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    SELECT jsonb_build_object('name', name, 'attnum', attnum, 'type_id', type_id::bigint,
        'source_type', format_type(type_id, typmod), 'stored_type', wakeline.stored_type(type_id)::oid::bigint)
$$;

-- The columns that the log can carry, each with what reveals a silent change to its values.
CREATE FUNCTION wakeline.columns_of(source oid, index_name text) RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT coalesce(jsonb_agg(wakeline.describe_column(a.attname, a.attnum, a.atttypid, a.atttypmod) || jsonb_build_object(
        'key_ordinal', array_position(key, a.attnum::int),
        'version', a.xmin::text,
        'is_filled', a.atthasdef OR a.atthasmissing OR a.attnotnull OR t.typdefaultbin IS NOT NULL,
        'labels', (SELECT coalesce(jsonb_object_agg(e.oid::text, e.enumlabel), '{}') FROM pg_enum e
                   WHERE e.enumtypid IN (t.oid, t.typelem, t.typbasetype))) ORDER BY a.attnum), '[]')
    FROM wakeline.key_of(source, index_name) key, pg_attribute a JOIN pg_type t ON t.oid = a.atttypid
    WHERE a.attrelid = source AND a.attnum > 0 AND NOT a.attisdropped
      AND wakeline.is_streamed(a.attgenerated) AND NOT starts_with(a.attname, '__$')
$$;

-- Why publishing `leaf` would fail, or would make the application's writes fail; NULL if it would not.
CREATE FUNCTION wakeline.obstacle(leaf oid, needs_full boolean) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT CASE
        WHEN c.relkind <> 'r' THEN format('%s is not an ordinary table', leaf::regclass)
        WHEN c.relpersistence <> 'p' THEN format('%s is unlogged or temporary, so the log does not hold its changes', leaf::regclass)
        WHEN NOT pg_has_role(wakeline.owner(), c.relowner, 'USAGE')
            THEN format('role %s does not own %s', wakeline.owner(), leaf::regclass)
        WHEN needs_full OR c.relreplident = 'f' THEN (
            SELECT format('%s needs REPLICA IDENTITY FULL, under which its updates would fail because %s', leaf::regclass, reason)
            FROM (
                SELECT format('column %I is a virtual generated column', attname) FROM pg_attribute
                WHERE attrelid = leaf AND attgenerated = 'v' AND NOT attisdropped
                UNION ALL
                SELECT format('publication %I has a column list', p.pubname)
                FROM pg_publication_rel r JOIN pg_publication p ON p.oid = r.prpubid
                WHERE (r.prrelid = leaf OR c.relispartition AND r.prrelid IN (SELECT pg_partition_ancestors(leaf)))
                  AND to_jsonb(r) ->> 'prattrs' IS NOT NULL AND (p.pubupdate OR p.pubdelete)
                UNION ALL
                SELECT format('publication %I leaves out generated column %I', p.pubname, a.attname)
                FROM pg_attribute a, pg_publication p
                WHERE a.attrelid = leaf AND a.attgenerated = 's' AND NOT a.attisdropped
                  AND to_jsonb(p) ->> 'pubgencols' = 'n' AND (p.pubupdate OR p.pubdelete)
                  AND EXISTS (SELECT FROM pg_get_publication_tables(p.pubname::text) t
                              WHERE t.relid = leaf OR t.relid IN (SELECT pg_partition_ancestors(leaf)))
            ) reasons(reason) LIMIT 1)
    END
    FROM pg_class c WHERE c.oid = leaf
$$;

-- A column as Wakeline's own code reads it.
CREATE FUNCTION wakeline.column_json(c wakeline.columns, feed text) RETURNS json LANGUAGE sql STABLE
RETURN (SELECT json_build_object('name', c.name, 'stored_as', c.stored_as, 'key_ordinal', c.key_ordinal,
    'bit', coalesce(CASE feed WHEN 'track' THEN c.attnum END, c.ordinal, c.attnum),
    'type_id', c.type_id::bigint, 'source_type', c.source_type, 'stored_type', format_type(t.oid, -1),
    'element', CASE WHEN t.typinput::text = 'array_in' THEN t.typelem::bigint END,
    'has_binary_form', wakeline.has_binary_form(c.type_id),
    'first', json_build_array(coalesce(c.first_lsn, '0/0'), coalesce(c.first_command, 0)),
    'end', CASE WHEN c.end_lsn IS NOT NULL THEN json_build_array(c.end_lsn, c.end_command) END)
    FROM pg_type t WHERE t.oid = c.stored_type);
