COPY (SELECT {meta}{values} FROM {change_table} c WHERE {range}
      ORDER BY c.__$start_lsn, c.__$command_id, c.__$operation) TO STDOUT (FORMAT binary);
