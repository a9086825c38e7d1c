EXEC msdb.dbo.[{procedure}] @database;
