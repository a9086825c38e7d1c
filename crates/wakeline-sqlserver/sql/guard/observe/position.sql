SELECT (SELECT COUNT(*) FROM cdc.change_tables) AS instances, m.start_lsn, m.tran_end_time
FROM (SELECT MAX(start_lsn) AS start_lsn FROM cdc.lsn_time_mapping) AS newest
LEFT JOIN cdc.lsn_time_mapping AS m ON m.start_lsn = newest.start_lsn;
