-- Capture follows a failover, and records a gap, by itself. Its own tables supply those lines.
SELECT * FROM (
    SELECT id, logged_at AS at, node, action, what, why, down_seconds, outcome FROM wakeline.journal
    UNION ALL
    SELECT 0, began_at, 'the primary', 'resume_capture', 'resume capture from ' || first_lsn, 'the server restarted or failed over',
           (SELECT extract(epoch FROM began_at - captured_at)::bigint FROM wakeline.history
            WHERE commit_lsn < first_lsn ORDER BY commit_lsn DESC LIMIT 1), 'done'
    FROM wakeline.epochs WHERE began_at > (SELECT min(began_at) FROM wakeline.epochs)
    UNION ALL
    SELECT DISTINCT 0, recorded_at, 'the primary', 'record_gap', 'record a gap up to ' || lsn, cause, NULL::bigint, 'done'
    FROM wakeline.resets WHERE kind = 'gap'
) entries ORDER BY at DESC, id DESC LIMIT $1::bigint
