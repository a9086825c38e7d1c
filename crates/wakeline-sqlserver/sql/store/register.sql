EXEC wakeline.register_consumer @name = @name, @lsn = @lsn, @version = @version, @tables = @tables;
