-- The key that ends the next chunk, if the table goes on that far.
SELECT [{columns}] FROM [{table}] AS t WHERE 1 = 1 /*{range}*/
ORDER BY [{key}] OFFSET @skip ROWS FETCH NEXT 1 ROWS ONLY;
