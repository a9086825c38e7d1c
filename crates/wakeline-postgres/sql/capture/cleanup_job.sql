SELECT started, schedule, threshold, last_run, now() FROM wakeline.jobs WHERE job_type = 'cleanup'
