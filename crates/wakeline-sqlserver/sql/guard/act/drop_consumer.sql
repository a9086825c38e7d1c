EXEC wakeline.unregister_consumer @name = @name;
