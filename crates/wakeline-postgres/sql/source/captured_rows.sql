-- A change table outgrows its statistics, and its index has the rows in order.
SET LOCAL enable_seqscan = off;
SET LOCAL enable_bitmapscan = off;
COPY (SELECT {meta}{values} FROM {change_table} c WHERE {range}
      ORDER BY c.__$start_lsn, c.__$command_id, c.__$operation) TO STDOUT (FORMAT binary);
