-- The consumers that have not read all of instances $1. With $2, capture is not running, so what waits in the log counts too.
SELECT DISTINCT c.name, s.schema || '.' || s.name AS table
FROM wakeline.instances i JOIN wakeline.sources s USING (id), wakeline.consumers_of(i) c
WHERE i.id = ANY ($1::int[]) AND (c.position < wakeline.newest_change(i, NULL) OR $2 AND EXISTS (
    SELECT FROM wakeline.leaves WHERE instance = i.id AND oidsend(leaf) IN (
        SELECT substr(data, 2, 4) FROM pg_logical_slot_peek_binary_changes(wakeline.slot_name(), NULL, NULL,
            'proto_version', '1', 'publication_names', 'wakeline')
        WHERE chr(get_byte(data, 0)) = 'R')))
