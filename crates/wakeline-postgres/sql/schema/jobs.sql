-- The settings of the capture and cleanup jobs, which `wakeline run` picks up within a second.

CREATE FUNCTION wakeline.job_type(given text, must_exist boolean DEFAULT true) RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    job text := lower(btrim(given));
BEGIN
    PERFORM wakeline.require_owner();
    IF (job IN ('capture', 'cleanup')) IS NOT TRUE THEN
        PERFORM wakeline.fail(format('%L is not a job type', given), 'Use capture or cleanup.');
    ELSIF must_exist AND NOT EXISTS (SELECT FROM wakeline.jobs WHERE job_type = job) THEN
        PERFORM wakeline.fail(format('there is no %s job', job), format('CALL cdc.sp_cdc_add_job(%L);', job), 'undefined_object');
    ELSIF NOT must_exist AND EXISTS (SELECT FROM wakeline.jobs WHERE job_type = job) THEN
        PERFORM wakeline.fail(format('the %s job exists already', job), 'Change it with cdc.sp_cdc_change_job.', 'duplicate_object');
    END IF;
    RETURN job;
END $$;

CREATE PROCEDURE cdc.sp_cdc_change_job(
    job_type text DEFAULT 'capture', maxtrans int DEFAULT NULL, maxscans int DEFAULT NULL, continuous anycompatible DEFAULT NULL::boolean,
    pollinginterval bigint DEFAULT NULL, retention bigint DEFAULT NULL, threshold bigint DEFAULT NULL,
    schedule text DEFAULT NULL, max_retention bigint DEFAULT NULL)
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
    job text := wakeline.job_type(job_type);
BEGIN
    PERFORM wakeline.fail(message) FROM (VALUES
        (job = 'capture' AND num_nonnulls(retention, threshold, schedule, max_retention) > 0,
            'retention, threshold, schedule and max_retention are settings of the cleanup job'),
        (job = 'cleanup' AND num_nonnulls(maxtrans, maxscans, continuous, pollinginterval) > 0,
            'maxtrans, maxscans, continuous and pollinginterval are settings of the capture job'),
        (least(maxtrans, maxscans, threshold) < 1, 'maxtrans, maxscans and threshold must be above 0'),
        (pollinginterval NOT BETWEEN 0 AND 86399, 'pollinginterval must be 0 to 86399 seconds'),
        (retention NOT BETWEEN 1 AND 52594800, 'retention must be 1 to 52594800 minutes'),
        (max_retention NOT BETWEEN 1 AND 52594800, 'max_retention must be 1 to 52594800 minutes'),
        (schedule !~ '^\s*([-*/,#?[:alnum:]]+(\s+|$)){5}$', 'schedule must be five cron fields, such as 0 2 * * *')
    ) p(holds, message) WHERE holds;
    UPDATE wakeline.jobs j SET maxtrans = coalesce(maxtrans, j.maxtrans), maxscans = coalesce(maxscans, j.maxscans),
        continuous = coalesce(continuous::text::boolean, j.continuous), pollinginterval = coalesce(pollinginterval, j.pollinginterval),
        retention = coalesce(retention, j.retention), threshold = coalesce(threshold, j.threshold),
        schedule = coalesce(schedule, j.schedule), max_retention = coalesce(max_retention, j.max_retention)
    WHERE j.job_type = job;
END $$;

CREATE PROCEDURE cdc.sp_cdc_add_job(
    job_type text, start_job anyelement DEFAULT true, maxtrans int DEFAULT NULL, maxscans int DEFAULT NULL,
    continuous anycompatible DEFAULT NULL::boolean, pollinginterval bigint DEFAULT NULL, retention bigint DEFAULT NULL,
    threshold bigint DEFAULT NULL, schedule text DEFAULT NULL, max_retention bigint DEFAULT NULL)
LANGUAGE plpgsql AS $$
DECLARE
    job text := wakeline.job_type(job_type, must_exist => false);
BEGIN
    IF job = 'capture' THEN
        INSERT INTO wakeline.jobs (job_type, started, maxtrans, maxscans, continuous) VALUES (job, start_job::text::boolean, 500, 10, true);
    ELSE
        INSERT INTO wakeline.jobs (job_type, started, retention, threshold, schedule)
        VALUES (job, start_job::text::boolean, 4320, 5000, '*/10 * * * *');
    END IF;
    CALL cdc.sp_cdc_change_job(job, maxtrans, maxscans, continuous, pollinginterval, retention, threshold, schedule, max_retention);
END $$;

CREATE PROCEDURE cdc.sp_cdc_drop_job(job_type text) LANGUAGE sql AS $$
    SELECT wakeline.job_type($1);
    DELETE FROM wakeline.jobs WHERE job_type = lower(btrim($1));
$$;

CREATE PROCEDURE cdc.sp_cdc_start_job(job_type text DEFAULT 'capture') LANGUAGE sql AS $$
    SELECT wakeline.job_type($1);
    UPDATE wakeline.jobs SET started = true WHERE job_type = lower(btrim($1));
$$;

CREATE PROCEDURE cdc.sp_cdc_stop_job(job_type text DEFAULT 'capture') LANGUAGE sql AS $$
    SELECT wakeline.job_type($1);
    UPDATE wakeline.jobs SET started = false WHERE job_type = lower(btrim($1));
$$;
