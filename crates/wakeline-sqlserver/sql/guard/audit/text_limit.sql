SELECT CAST(value_in_use AS bigint) AS bytes FROM sys.configurations WHERE name = N'max text repl size (B)';
