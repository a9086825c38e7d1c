-- The guard's tables. The watchdog makes and uses them too.
IF SCHEMA_ID(N'wakeline') IS NULL EXEC (N'CREATE SCHEMA wakeline AUTHORIZATION dbo');

IF OBJECT_ID(N'wakeline.journal') IS NULL
    CREATE TABLE wakeline.journal (
        id bigint IDENTITY(1, 1) NOT NULL PRIMARY KEY,
        logged_at datetime2 NOT NULL DEFAULT SYSUTCDATETIME(), -- UTC
        node nvarchar(128) NOT NULL,
        action nvarchar(40) NOT NULL,
        what nvarchar(max) NOT NULL,
        why nvarchar(max) NOT NULL,
        down_seconds bigint NULL,
        outcome nvarchar(max) NOT NULL DEFAULT N'done'
    );

-- One row: the job settings that the DBA wants, and what the guard has laid over them.
IF OBJECT_ID(N'wakeline.guard') IS NULL
    CREATE TABLE wakeline.guard (
        format int NOT NULL PRIMARY KEY,
        maxtrans int NULL,
        maxscans int NULL,
        continuous bit NULL,
        pollinginterval bigint NULL,
        retention bigint NULL,
        threshold bigint NULL,
        applied_on nvarchar(128) NULL,  -- the primary whose jobs are known to match this row
        boosted_since datetime2 NULL,   -- UTC
        paused_until datetime2 NULL,    -- UTC
        held_retention bigint NULL,
        holds nvarchar(max) NULL        -- JSON: why retention is held
    );
