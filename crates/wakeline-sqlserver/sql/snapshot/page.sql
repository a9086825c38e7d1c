SELECT TOP (@limit) [{columns}] FROM [{table}] AS t WHERE 1 = 1 /*{range}*/ ORDER BY [{key}];
