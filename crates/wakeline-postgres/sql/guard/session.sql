-- The guard must go on working while a synchronous standby is away.
SET synchronous_commit = local;
SET statement_timeout = '20s';
SET lock_timeout = '5s';
-- Ends the session of a guard that has frozen with the lock.
SET idle_session_timeout = '3min';
