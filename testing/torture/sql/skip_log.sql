-- Sabotage: commits a change, and moves capture's position past it as a faulty Wakeline might.
INSERT INTO keyless (id) VALUES (-1);
UPDATE wakeline.capture SET idle_lsn = pg_current_wal_flush_lsn();
