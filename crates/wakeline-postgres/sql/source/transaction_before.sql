SELECT commit_lsn, micros AS commit_time, xid, bytes, widest, commands, instances, context
FROM wakeline.history WHERE commit_lsn <= $1 ORDER BY commit_lsn DESC LIMIT 1
