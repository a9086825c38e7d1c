SELECT v.name, v.feed, v.position, v.registered_at, v.oldest_unread,
       ARRAY(SELECT DISTINCT jsonb_build_object('schema', schema, 'table', name) FROM wakeline.sources WHERE id = ANY (c.instances)) AS tables
FROM cdc.consumers v JOIN wakeline.consumers c USING (name, feed) ORDER BY 1, 2
