DELETE FROM wakeline.consumers WHERE name = $1 AND feed = $2
