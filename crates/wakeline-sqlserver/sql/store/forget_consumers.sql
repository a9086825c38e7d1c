DELETE FROM wakeline.consumers WHERE feed = @feed;
