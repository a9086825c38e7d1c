COPY wakeline.transactions (commit_lsn, end_lsn, begin_lsn, commit_time, xid, bytes, widest, commands, instances, context) FROM STDIN;
SELECT wakeline.await_visible('{{xids}}');
