-- Each key's last change in the range, with its row as it is now. A row that has gone since is left
-- to its delete, and changes before a resync to the snapshot that follows.
COPY (SELECT c.__$start_lsn, c.__$command_id, CASE WHEN c.__$operation = 1 THEN 1 WHEN c.__$first = 2 THEN 2 ELSE 4 END, c.__$seqval,
             CASE WHEN NOT c.__$was_inserted THEN wakeline.bits_mask(c.__$bits) END{values}
      FROM (SELECT c.*, first_value(c.__$operation) OVER history AS __$first, lead(false, 1, true) OVER history AS __$is_last,
                   bool_or(c.__$operation = 2) OVER history AS __$was_inserted,
                   bit_or(wakeline.mask_bits(c.__$update_mask, {mask_bytes})) OVER history AS __$bits
            FROM {change_table} c
            WHERE {range} AND c.__$start_lsn >= (SELECT coalesce(max(lsn), '0/0') FROM wakeline.resets WHERE instance = {instance} AND kind = 'resync')
            WINDOW history AS (PARTITION BY {key} ORDER BY c.__$start_lsn, c.__$command_id ROWS UNBOUNDED PRECEDING)) c
      LEFT JOIN {table} t ON {same_key} AND c.__$operation <> 1
      WHERE c.__$is_last AND (c.__$operation = 1 OR t.tableoid IS NOT NULL)
      ORDER BY 1, 2) TO STDOUT (FORMAT binary);
