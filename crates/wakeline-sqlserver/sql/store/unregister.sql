EXEC wakeline.unregister_consumer @name = @name, @feed = @feed;
