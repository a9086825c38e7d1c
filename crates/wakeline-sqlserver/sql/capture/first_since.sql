SELECT MIN(start_lsn) AS lsn FROM cdc.lsn_time_mapping WHERE tran_end_time >= CAST(@time AS datetime);
