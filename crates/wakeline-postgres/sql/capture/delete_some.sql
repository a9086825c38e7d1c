-- A delete that a crash undoes is done again by the next run, so it need not wait for the disk.
SELECT wakeline.delete_some($1::text::regclass, $2, $3, $4, $5), set_config('synchronous_commit', 'off', true)
