-- Unlike CDC's, these times are UTC.
SELECT TOP (1) commit_time AS committed FROM sys.dm_tran_commit_table WHERE commit_ts > @version ORDER BY commit_ts;
