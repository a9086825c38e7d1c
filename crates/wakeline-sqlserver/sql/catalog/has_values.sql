SELECT TOP (1) 1 AS found FROM [{table}] WHERE 1 = 0 /*{tests}*/;
