SELECT 0/*{table}*/ AS [table]
WHERE EXISTS (SELECT 1 FROM [{changes}] WHERE [__$start_lsn] > [{after}] AND [__$start_lsn] <= @to)
