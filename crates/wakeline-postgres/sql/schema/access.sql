-- Who may read and change what. A change table shows no more than its source would.

CREATE FUNCTION wakeline.fail(message text, hint text DEFAULT NULL, code text DEFAULT 'invalid_parameter_value')
RETURNS void LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF hint IS NULL THEN
        RAISE USING MESSAGE = message, ERRCODE = code;
    END IF;
    RAISE USING MESSAGE = message, HINT = hint, ERRCODE = code;
END $$;

CREATE FUNCTION wakeline.owner() RETURNS regrole LANGUAGE sql STABLE AS $$
    SELECT nspowner::regrole FROM pg_namespace WHERE nspname = 'wakeline'
$$;

CREATE FUNCTION wakeline.require_owner() RETURNS void LANGUAGE sql STABLE AS $$
    SELECT wakeline.fail(format('only members of role %s can manage change data capture here', wakeline.owner()),
                         format('GRANT %s TO %I;', wakeline.owner(), current_user), 'insufficient_privilege')
    WHERE NOT pg_has_role(wakeline.owner(), 'USAGE')
$$;

-- What the caller lacks to read an instance; NULL if nothing.
CREATE FUNCTION wakeline.lacking_access(wanted int) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT CASE
        WHEN pg_has_role(wakeline.owner(), 'USAGE') THEN NULL
        WHEN s.oid IS NULL THEN format('membership of role %s, since the table was dropped', wakeline.owner())
        WHEN NOT has_schema_privilege(s.relnamespace, 'USAGE') THEN format('USAGE on schema %s', s.relnamespace::regnamespace)
        WHEN NOT has_table_privilege(s.oid, 'SELECT') AND EXISTS (
            SELECT FROM wakeline.columns c
            WHERE c.instance = i.id AND c.stored_as IS NOT NULL
              AND has_column_privilege(s.oid, c.attnum::smallint, 'SELECT') IS NOT TRUE)
            THEN format('SELECT on every captured column of %s', i.source)
        WHEN row_security_active(s.oid) THEN format('exemption from the row security of %s', i.source)
        WHEN i.role_name IS NOT NULL AND NOT EXISTS (
            SELECT FROM pg_roles r WHERE r.rolname = i.role_name AND pg_has_role(r.oid, 'USAGE'))
            THEN format('membership of role %I', i.role_name)
    END
    FROM wakeline.instances i LEFT JOIN pg_class s ON s.oid = i.source
    WHERE i.id = wanted
$$;

CREATE FUNCTION wakeline.can_read(wanted int) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT wakeline.lacking_access(wanted) IS NULL
$$;

-- The policy of every change table. It raises, since a poller would take no rows for no changes.
CREATE FUNCTION wakeline.require_read(wanted int) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
DECLARE
    lacking text := wakeline.lacking_access(wanted);
BEGIN
    IF lacking IS NOT NULL THEN
        RAISE insufficient_privilege USING MESSAGE = format('permission denied for the changes of %s: role %I lacks %s',
            (SELECT name FROM wakeline.instances WHERE id = wanted), current_user, lacking);
    END IF;
    RETURN true;
END $$;

CREATE FUNCTION wakeline.refuse_write() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE wrong_object_type USING MESSAGE = format('%I.%I is read-only', tg_table_schema, tg_table_name);
END $$;

-- Gives a relation to the owner, takes back what default privileges granted, and lets everyone
-- read the rows that `readable` allows. Row security also stops pg_read_all_data and pg_write_all_data.
CREATE FUNCTION wakeline.seal(relation regclass, readable text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    grantee text;
BEGIN
    EXECUTE format('ALTER TABLE %s OWNER TO %s', relation, wakeline.owner());
    FOR grantee IN
        SELECT DISTINCT CASE a.grantee WHEN 0 THEN 'PUBLIC' ELSE a.grantee::regrole::text END
        FROM pg_class c, aclexplode(c.relacl) a WHERE c.oid = relation AND a.grantee <> c.relowner
    LOOP
        EXECUTE format('REVOKE ALL ON %s FROM %s', relation, grantee);
    END LOOP;
    EXECUTE format('GRANT SELECT ON %s TO PUBLIC', relation);
    IF (SELECT relkind FROM pg_class WHERE oid = relation) = 'r' THEN
        EXECUTE format('ALTER TABLE %s ENABLE ROW LEVEL SECURITY', relation);
        EXECUTE format('CREATE POLICY readers ON %s FOR SELECT USING (%s)', relation, readable);
    ELSE
        -- A write through a view would have its owner's rights.
        EXECUTE format('CREATE TRIGGER read_only INSTEAD OF INSERT OR UPDATE OR DELETE ON %s'
                       ' FOR EACH ROW EXECUTE FUNCTION wakeline.refuse_write()', relation);
    END IF;
END $$;
