-- Cleanup counts from capture, so ages do too.
SELECT name, feed, position,
       (SELECT extract(epoch FROM now() - t.captured_at)::float8 FROM wakeline.history t
        WHERE t.commit_lsn > c.position
          AND t.instances && coalesce(c.instances, ARRAY(SELECT id FROM wakeline.instances WHERE feed = c.feed))
        ORDER BY t.commit_lsn LIMIT 1) AS age_seconds
FROM wakeline.consumers c ORDER BY name, feed
