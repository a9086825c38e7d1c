SELECT format, maxtrans, maxscans, continuous, pollinginterval, retention, threshold,
       applied_on, boosted_since, paused_until, held_retention, holds
FROM wakeline.guard;
