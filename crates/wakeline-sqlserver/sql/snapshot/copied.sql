-- A slow reader of the table itself would keep a page locked. The copy is dropped when the call ends.
SELECT * INTO #rows FROM (SELECT [{columns}] FROM [{table}] AS t) AS r ([{names}]);
SELECT * FROM #rows;
