-- Rows with no transaction are capture's own, written while the database is idle.
SELECT TOP (1) tran_end_time AS committed FROM cdc.lsn_time_mapping WITH (READPAST, READCOMMITTEDLOCK)
WHERE start_lsn > @lsn AND tran_id <> 0x00
ORDER BY start_lsn;
