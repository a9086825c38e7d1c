-- The metadata under SQL Server's names, and the procedures that list it.

-- Each instance with its source's present name, or the last one if the table is gone.
CREATE VIEW wakeline.sources AS
    SELECT i.id, c.oid AS source, coalesce(n.nspname, i.source_schema)::text AS schema, coalesce(c.relname, i.source_name)::text AS name
    FROM wakeline.instances i LEFT JOIN pg_class c ON c.oid = i.source LEFT JOIN pg_namespace n ON n.oid = c.relnamespace;

CREATE FUNCTION wakeline.context_text(context bytea) RETURNS text LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN convert_from(context, 'UTF8');
EXCEPTION WHEN data_exception THEN
    RETURN encode(context, 'escape');
END $$;

-- A context shows only to those who can read some of the transaction's changes.
CREATE VIEW wakeline.history AS
    SELECT commit_lsn, begin_lsn, commit_time, captured_at, xid, bytes, widest, commands, instances,
           (extract(epoch FROM commit_time) * 1000000)::bigint AS micros,
           CASE WHEN context IS NOT NULL AND EXISTS (SELECT FROM unnest(instances) i WHERE wakeline.can_read(i))
                THEN wakeline.context_text(context) END AS context
    FROM wakeline.transactions;

CREATE VIEW cdc.lsn_time_mapping AS
    SELECT commit_lsn AS start_lsn, NULL::timestamptz AS tran_begin_time, commit_time AS tran_end_time,
           CASE WHEN instances = '{}' THEN 0 ELSE xid END AS tran_id, begin_lsn AS tran_begin_lsn, context
    FROM wakeline.history;

CREATE VIEW cdc.change_tables AS
    SELECT change_table::oid AS object_id, version, source::oid AS source_object_id, name AS capture_instance, start_lsn,
           NULL::pg_lsn AS end_lsn, net_changes AS supports_net_changes, source IS NULL AS has_drop_pending, role_name,
           coalesce(index_name, (SELECT c.relname::text FROM pg_index x JOIN pg_class c ON c.oid = x.indexrelid
                                 WHERE x.indrelid = source AND x.indisprimary AND x.indimmediate)) AS index_name,
           filegroup_name, create_date, true AS partition_switch
    FROM wakeline.instances WHERE feed = 'capture';

CREATE VIEW cdc.captured_columns AS
    SELECT i.change_table::oid AS object_id, c.stored_as AS column_name, CASE WHEN c.end_lsn IS NULL THEN c.attnum END AS column_id,
           c.source_type AS column_type, c.ordinal AS column_ordinal,
           EXISTS (SELECT FROM pg_attribute WHERE attrelid = i.source AND attnum = c.attnum AND attgenerated <> '') AS is_computed,
           NULL::text AS masking_function
    FROM wakeline.instances i JOIN wakeline.columns c ON c.instance = i.id WHERE i.feed = 'capture';

CREATE VIEW cdc.index_columns AS
    SELECT i.change_table::oid AS object_id, c.stored_as AS column_name, c.key_ordinal AS index_ordinal, c.attnum AS column_id
    FROM wakeline.instances i JOIN wakeline.columns c ON c.instance = i.id WHERE i.feed = 'capture' AND c.key_ordinal IS NOT NULL;

-- A command is the whole text that the client sent, which may hold other statements, so only the owner sees it.
CREATE VIEW cdc.ddl_history WITH (security_barrier) AS
    SELECT i.source::oid AS source_object_id, i.change_table::oid AS object_id, required_column_update,
           CASE WHEN pg_has_role(wakeline.owner(), 'USAGE') OR ddl_command !~ ';\s*\S' THEN ddl_command END AS ddl_command, ddl_lsn, ddl_time
    FROM wakeline.ddl d JOIN wakeline.instances i ON i.id = d.instance WHERE wakeline.can_read(i.id);

CREATE VIEW cdc.resets AS
    SELECT i.feed, i.name AS capture_instance, r.lsn, r.kind, r.cause, r.after_lsn, r.recorded_at
    FROM wakeline.resets r JOIN wakeline.instances i ON i.id = r.instance;

CREATE VIEW cdc.cdc_jobs AS
    SELECT job_type, job_id, maxtrans, maxscans, continuous, pollinginterval, retention, threshold, schedule, max_retention, started
    FROM wakeline.jobs;

CREATE VIEW cdc.tables AS
    SELECT n.nspname::text AS schema_name, c.relname::text AS name, c.oid AS object_id,
           EXISTS (SELECT FROM wakeline.instances WHERE source = c.oid AND feed = 'capture') AS is_tracked_by_cdc,
           EXISTS (SELECT FROM wakeline.instances WHERE source = c.oid AND feed = 'track') AS is_change_tracking_on
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relkind IN ('r', 'p') AND n.nspname !~ '^(pg_|(cdc|wakeline|information_schema)$)';

CREATE VIEW cdc.change_tracking_tables AS
    SELECT source::oid AS object_id, has_masks AS is_track_columns_updated_on, wakeline.version_of(start_lsn) AS begin_version,
           wakeline.version_of(nullif(purged_lsn, '0/0')) AS cleanup_version, wakeline.min_valid_version(id) AS min_valid_version
    FROM wakeline.instances WHERE feed = 'track';

CREATE VIEW cdc.consumers AS
    SELECT name, feed, position, owner, registered_at,
           (SELECT array_agg(i.name) FROM wakeline.instances i WHERE i.id = ANY (c.instances)) AS instance_names,
           (SELECT t.commit_time FROM wakeline.transactions t WHERE t.commit_lsn > c.position
            AND t.instances && coalesce(c.instances, ARRAY(SELECT id FROM wakeline.instances WHERE feed = c.feed))
            ORDER BY t.commit_lsn LIMIT 1) AS oldest_unread
    FROM wakeline.consumers c;

-- Session 0 sums up the others.
CREATE VIEW cdc.dm_cdc_log_scan_sessions AS
    SELECT coalesce(session_id, 0) AS session_id, min(start_time) AS start_time, max(end_time) AS end_time,
           extract(epoch FROM sum(end_time - start_time))::float8 AS duration,
           CASE WHEN session_id IS NULL THEN 'Aggregate' ELSE 'Done' END AS scan_phase,
           CASE WHEN session_id IS NULL THEN (SELECT count(*) FROM wakeline.errors) ELSE 0 END AS error_count,
           min(start_lsn) AS start_lsn, max(end_lsn) AS current_lsn, max(end_lsn) AS end_lsn, sum(tran_count)::bigint AS tran_count,
           max(last_commit_lsn) AS last_commit_lsn, max(last_commit_time) AS last_commit_time, sum(command_count)::bigint AS command_count,
           max(last_commit_lsn) AS last_commit_cdc_lsn, max(last_commit_time) AS last_commit_cdc_time,
           extract(epoch FROM max(end_time) - max(last_commit_time))::float8 AS latency
    FROM wakeline.scans GROUP BY ROLLUP (session_id);

CREATE VIEW cdc.dm_cdc_errors WITH (security_barrier) AS
    SELECT 0 AS session_id, entry_time, start_lsn,
           CASE WHEN pg_has_role(wakeline.owner(), 'USAGE') THEN error_message END AS error_message
    FROM wakeline.errors;

CREATE FUNCTION cdc.sp_cdc_help_jobs()
RETURNS TABLE (job_id uuid, job_type text, job_name text, maxtrans int, maxscans int, continuous boolean,
               pollinginterval bigint, retention bigint, threshold bigint)
LANGUAGE sql STABLE AS $$
    SELECT job_id, job_type, format('cdc.%s_%s', current_database(), job_type), maxtrans, maxscans, continuous,
           pollinginterval, retention, threshold
    FROM wakeline.jobs ORDER BY job_type
$$;

CREATE FUNCTION cdc.sp_cdc_help_change_data_capture(source_schema text DEFAULT NULL, source_name text DEFAULT NULL)
RETURNS TABLE (source_schema text, source_table text, capture_instance text, object_id oid, source_object_id oid,
               start_lsn pg_lsn, end_lsn pg_lsn, supports_net_changes boolean, has_drop_pending boolean, role_name text,
               index_name text, filegroup_name text, create_date timestamptz, index_column_list text, captured_column_list text)
LANGUAGE sql STABLE AS $$
    SELECT wakeline.fail('give both source_schema and source_name, or neither') WHERE num_nulls($1, $2) = 1;
    SELECT wakeline.fail(format('%s.%s is not captured', $1, $2), NULL, 'undefined_object') WHERE $1 IS NOT NULL AND NOT EXISTS (
        SELECT FROM wakeline.sources s JOIN wakeline.instances i USING (id) WHERE i.feed = 'capture' AND (s.schema, s.name) = ($1, $2));
    SELECT s.schema, s.name, t.capture_instance, t.object_id, t.source_object_id, t.start_lsn, t.end_lsn, t.supports_net_changes,
           t.has_drop_pending, t.role_name, t.index_name, t.filegroup_name, t.create_date,
           nullif(substr(wakeline.column_list(i.id, ', %1$I', true), 3), ''), substr(wakeline.column_list(i.id, ', %1$I'), 3)
    FROM cdc.change_tables t JOIN wakeline.instances i ON i.change_table = t.object_id JOIN wakeline.sources s USING (id)
    WHERE ($1 IS NULL OR (s.schema, s.name) = ($1, $2)) AND wakeline.can_read(i.id) ORDER BY 1, 2, 3;
$$;

CREATE FUNCTION cdc.sp_cdc_get_captured_columns(capture_instance text)
RETURNS TABLE (source_schema text, source_table text, capture_instance text, column_name text, column_id int, column_ordinal int,
               data_type text, character_maximum_length int, numeric_precision int, numeric_precision_radix int,
               numeric_scale int, datetime_precision int)
LANGUAGE sql STABLE AS $$
    SELECT s.schema, s.name, i.name, c.stored_as, a.attnum::int, c.ordinal, format_type(c.type_id, NULL),
           information_schema._pg_char_max_length(a.atttypid, a.atttypmod), information_schema._pg_numeric_precision(a.atttypid, a.atttypmod),
           information_schema._pg_numeric_precision_radix(a.atttypid, a.atttypmod), information_schema._pg_numeric_scale(a.atttypid, a.atttypmod),
           information_schema._pg_datetime_precision(a.atttypid, a.atttypmod)
    FROM wakeline.instance_named($1) i JOIN wakeline.sources s USING (id) JOIN wakeline.columns c ON c.instance = i.id
    LEFT JOIN pg_attribute a ON a.attrelid = i.source AND a.attnum = c.attnum AND c.end_lsn IS NULL
    WHERE wakeline.require_read(i.id) ORDER BY c.ordinal
$$;

CREATE FUNCTION cdc.sp_cdc_get_ddl_history(capture_instance text)
RETURNS TABLE (source_schema text, source_table text, capture_instance text, required_column_update boolean,
               ddl_command text, ddl_lsn pg_lsn, ddl_time timestamptz)
LANGUAGE sql STABLE AS $$
    SELECT wakeline.require_read(id) FROM wakeline.instance_named($1);
    SELECT s.schema, s.name, i.name, d.required_column_update, d.ddl_command, d.ddl_lsn, d.ddl_time
    FROM wakeline.instance_named($1) i JOIN wakeline.sources s USING (id) JOIN cdc.ddl_history d ON d.object_id = i.change_table
    ORDER BY d.ddl_lsn;
$$;
