SELECT name, tables, lsn, version, registered_at FROM wakeline.consumers ORDER BY name, feed;
