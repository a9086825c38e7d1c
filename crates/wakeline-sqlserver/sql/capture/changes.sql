-- One ordered seek on the clustered index. A read that resumes inside a transaction takes three.
SELECT TOP (@limit) c.[__$operation], c.[__$start_lsn], c.[__$command_id], c.[__$seqval], c.[__$update_mask],
       m.tran_end_time, CASE WHEN 1 = 1 /*{filter}*/ THEN 1 ELSE 0 END, [{columns}]
FROM [{changes}] AS c
LEFT JOIN cdc.lsn_time_mapping AS m ON m.start_lsn = c.[__$start_lsn]
WHERE c.[__$start_lsn] <= @to /*{range}*/
ORDER BY c.[__$start_lsn], c.[__$command_id], c.[__$seqval], c.[__$operation];
SET @limit = @limit - @@ROWCOUNT;
