-- Whether all of capture's sessions wait for it, and it has sent no query for $1 seconds. Behind a proxy,
-- TCP keepalives do not reveal a dead connection, and a timeout would take a long decode for one.
SELECT coalesce(bool_and(coalesce(wait_event_type, '') IN ('Client', 'Activity'))
                AND max(state_change) < now() - $1::int * interval '1 second', false)
FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'wakeline capture' AND usename = session_user
