-- Runs last: locks down what the other files made, and adds the publication, the jobs and the event triggers.

DO $$
DECLARE
    routine regprocedure;
    grantee regrole;
BEGIN
    -- No object of a caller's can stand in for a built-in. The exceptions are bound when made, or commit.
    FOR routine IN SELECT oid FROM pg_proc WHERE pronamespace IN ('cdc'::regnamespace, 'wakeline'::regnamespace) LOOP
        EXECUTE format('GRANT EXECUTE ON ROUTINE %s TO PUBLIC', routine);
        IF (SELECT prosqlbody IS NULL AND proname <> 'wait_for_capture' FROM pg_proc WHERE oid = routine) THEN
            EXECUTE format('ALTER ROUTINE %s SET search_path = pg_catalog, pg_temp', routine);
        END IF;
    END LOOP;
    FOR grantee IN SELECT DISTINCT a.grantee FROM pg_namespace n, aclexplode(n.nspacl) a
                   WHERE n.nspname IN ('cdc', 'wakeline') AND a.grantee NOT IN (0, n.nspowner) LOOP
        EXECUTE format('REVOKE ALL ON SCHEMA cdc, wakeline FROM %s', grantee);
    END LOOP;
    REVOKE ALL ON SCHEMA cdc, wakeline FROM PUBLIC;
    GRANT USAGE ON SCHEMA cdc, wakeline TO PUBLIC;

    PERFORM wakeline.seal(oid, CASE WHEN relname IN ('transactions', 'ddl', 'errors') THEN 'false'
                                    WHEN relname = 'signals' THEN 'instance IS NULL' ELSE 'true' END)
    FROM pg_class WHERE relnamespace IN ('cdc'::regnamespace, 'wakeline'::regnamespace) AND relkind IN ('r', 'v');
    -- A role may hold back cleanup only for what it can read, and may move only its own consumers.
    GRANT INSERT, UPDATE, DELETE ON wakeline.consumers TO PUBLIC;
    CREATE POLICY own ON wakeline.consumers USING (owner = current_user) WITH CHECK (owner = current_user AND NOT EXISTS (
        SELECT FROM wakeline.instances i WHERE i.feed = consumers.feed AND (instances IS NULL OR i.id = ANY (instances))
        AND NOT wakeline.can_read(i.id)));

    PERFORM wakeline.create_publication();
    CALL cdc.sp_cdc_add_job('capture');
    CALL cdc.sp_cdc_add_job('cleanup', start_job => false);

    BEGIN
        CREATE EVENT TRIGGER wakeline_ddl ON ddl_command_end EXECUTE FUNCTION wakeline.on_ddl();
        CREATE EVENT TRIGGER wakeline_drop ON sql_drop EXECUTE FUNCTION wakeline.on_ddl();
        ALTER EVENT TRIGGER wakeline_ddl ENABLE ALWAYS;
        ALTER EVENT TRIGGER wakeline_drop ENABLE ALWAYS;
    EXCEPTION WHEN insufficient_privilege THEN
        -- Capture compares fingerprints instead.
    END;
END $$;
