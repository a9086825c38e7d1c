(c.__$start_lsn, c.__$command_id) IN (SELECT c.__$start_lsn, c.__$command_id FROM {change_table} c WHERE {condition})
