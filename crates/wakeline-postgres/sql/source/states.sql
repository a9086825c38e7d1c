SELECT id, version, purged_lsn, start_lsn, ARRAY(
    SELECT json_build_object('instance', id, 'at', json_build_array(lsn, command), 'kind', kind, 'cause', cause, 'after_lsn', after_lsn)
    FROM wakeline.resets WHERE instance = id AND (lsn, command) > ($2::pg_lsn, $3::int) AND (lsn, command) <= ($4::pg_lsn, $5::int)) AS resets
FROM wakeline.instances WHERE id = ANY ($1::int[])
