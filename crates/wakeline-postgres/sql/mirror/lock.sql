SELECT pg_try_advisory_lock(hashtextextended('wakeline_mirror ' || $1, 0)) AS is_taken,
       to_regclass('wakeline_mirror.copies') IS NOT NULL AS is_installed
