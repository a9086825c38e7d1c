SELECT TOP (1) 1 AS found FROM CHANGETABLE(CHANGES [{table}], @version) AS c;
