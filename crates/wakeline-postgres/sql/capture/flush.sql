-- Capture's last commits may not be on disk yet, and no slot may be confirmed past them until they are.
BEGIN;
SET LOCAL synchronous_commit = local;
UPDATE wakeline.capture SET idle_lsn = idle_lsn;
COMMIT;
