SELECT job_type, started, maxtrans, maxscans, continuous, pollinginterval, threshold, schedule AS cleanup_schedule, retention
FROM wakeline.jobs
