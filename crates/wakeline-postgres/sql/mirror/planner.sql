-- A copy grows faster than its statistics, and a scan for each batch of keys would take quadratic time.
SET enable_seqscan = {scans};
SET enable_hashjoin = {scans};
SET enable_mergejoin = {scans};
