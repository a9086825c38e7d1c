SET @after = 0/*{after}*/;
SELECT TOP (1) 0/*{table}*/ AS [table] FROM CHANGETABLE(CHANGES [{name}], @after) AS c;
