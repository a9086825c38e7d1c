SELECT TOP (1) 1 AS found FROM [{changes}] WHERE [__$start_lsn] > @lsn;
