SELECT wakeline.slot_name() AS slot, coalesce(started, false) AS started, coalesce(maxtrans, 0) AS maxtrans,
       coalesce(maxscans, 0) AS maxscans, coalesce(continuous, false) AS continuous, coalesce(pollinginterval, 0) AS pollinginterval,
       current_setting('synchronous_standby_names') <> '' AS has_synchronous_standby,
       current_setting('synchronous_standby_names') ~* '\*|wakeline capture' AS could_be_synchronous,
       wakeline.discontinuity() AS discontinuity
FROM (SELECT) always LEFT JOIN wakeline.jobs ON job_type = 'capture'
