-- Whether this history has the transaction at $1 with xid $2 and commit time $3. One that cleanup has
-- taken counts as present, unless capture has resumed from before it since epoch $4.
SELECT CASE
    WHEN t.commit_lsn IS NOT NULL THEN
        CASE WHEN $2::bigint IS NULL OR (t.xid, t.micros) = ($2::bigint, $3::bigint) THEN 'present' ELSE 'absent' END
    WHEN $1 < c.cleaned_lsn OR $2::bigint IS NULL THEN
        CASE WHEN EXISTS (SELECT FROM wakeline.epochs WHERE began_at > $4::timestamptz AND first_lsn <= $1) THEN 'absent' ELSE 'present' END
    WHEN $1 >= wakeline.stored_position() AND $1 < pg_current_wal_insert_lsn() THEN 'pending'
    ELSE 'absent' END
FROM wakeline.capture c LEFT JOIN wakeline.history t ON t.commit_lsn = $1::pg_lsn
