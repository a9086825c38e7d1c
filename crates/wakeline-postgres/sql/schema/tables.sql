-- Wakeline's own tables, format 1. Users read them through the views in schema cdc.

CREATE SCHEMA wakeline;
CREATE SCHEMA cdc;

-- One row: which history the change tables belong to.
CREATE TABLE wakeline.capture (
    format       int NOT NULL,
    lineage      uuid NOT NULL DEFAULT gen_random_uuid(),
    -- The cluster, database and publication that continuity was last proved for.
    place        text,
    publication  text,
    -- Log before this holds nothing to capture. See wakeline.stored_position().
    idle_lsn     pg_lsn,
    -- Transactions before this have been cleaned up.
    cleaned_lsn  pg_lsn NOT NULL DEFAULT '0/0',
    singleton    boolean PRIMARY KEY DEFAULT true CHECK (singleton)
);
INSERT INTO wakeline.capture (format) VALUES (1);

-- Where capture resumed after each start of a server. History can fork only at these.
CREATE TABLE wakeline.epochs (
    server_start timestamptz NOT NULL,
    began_at     timestamptz PRIMARY KEY DEFAULT clock_timestamp(),
    first_lsn    pg_lsn NOT NULL
);

CREATE TABLE wakeline.instances (
    id             int GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    feed           text NOT NULL CHECK (feed IN ('capture', 'track')),
    name           text NOT NULL,
    source         regclass,           -- NULL once the table has been dropped
    source_schema  text NOT NULL,
    source_name    text NOT NULL,
    change_table   regclass,
    is_live        boolean NOT NULL DEFAULT false,  -- capture has reached the commit that enabled it
    version        int NOT NULL DEFAULT 0,          -- rises whenever its columns change
    start_lsn      pg_lsn NOT NULL,                 -- the low end of its history
    purged_lsn     pg_lsn NOT NULL DEFAULT '0/0',   -- the newest change that cleanup has taken
    all_columns    boolean NOT NULL,                -- new columns join by themselves
    net_changes    boolean NOT NULL DEFAULT false,
    has_masks      boolean NOT NULL DEFAULT true,
    role_name      text,
    index_name     text,
    filegroup_name text,
    create_date    timestamptz NOT NULL DEFAULT now(),
    UNIQUE (feed, name)
);
CREATE INDEX ON wakeline.instances (source);

-- An instance's columns as of capture's position. An ordinal is never reused.
CREATE TABLE wakeline.columns (
    instance    int NOT NULL REFERENCES wakeline.instances ON DELETE CASCADE,
    ordinal     int NOT NULL,
    name        text NOT NULL,
    stored_as   text,                  -- its name in the change table; NULL where tracking does not store it
    attnum      int,
    type_id     oid NOT NULL,
    source_type text NOT NULL,
    stored_type regtype NOT NULL,
    key_ordinal int,
    -- It has values from (first_lsn, first_command) up to, but not at, (end_lsn, end_command).
    first_lsn     pg_lsn NOT NULL,
    first_command int NOT NULL,
    end_lsn       pg_lsn,
    end_command   int,
    PRIMARY KEY (instance, ordinal)
);

-- The tables whose changes feed an instance, as of capture's position: the source, or its partitions.
CREATE TABLE wakeline.leaves (
    instance int NOT NULL REFERENCES wakeline.instances ON DELETE CASCADE,
    leaf     oid NOT NULL,
    has_rows boolean NOT NULL,
    PRIMARY KEY (instance, leaf)
);

-- Each source as it was last announced to capture. Apart from wakeline.instances, so that
-- capture never waits for an application's open DDL.
CREATE TABLE wakeline.shapes (
    instance    int PRIMARY KEY,
    fingerprint text,
    shape       jsonb NOT NULL
);

-- The replica identity to give back to a table when it is no longer captured.
CREATE TABLE wakeline.identities (
    leaf   regclass PRIMARY KEY,
    clause text NOT NULL
);

-- Published, so that each row reaches capture at its exact place in the log. Unlike a
-- logical message, only the owner can write one.
CREATE TABLE wakeline.signals (
    id       uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    instance int,                      -- NULL for a marker
    detail   jsonb,
    sent_at  timestamptz NOT NULL DEFAULT now()
);

-- One row for each captured transaction, committed together with its change rows.
CREATE TABLE wakeline.transactions (
    commit_lsn  pg_lsn PRIMARY KEY,
    end_lsn     pg_lsn NOT NULL,
    begin_lsn   pg_lsn,
    commit_time timestamptz NOT NULL,
    captured_at timestamptz NOT NULL DEFAULT statement_timestamp(),
    xid         bigint NOT NULL,       -- 0 where capture recorded a gap
    bytes       bigint NOT NULL,       -- of all its change rows
    widest      int NOT NULL,          -- the bytes of its largest change
    commands    int NOT NULL,
    instances   int[] NOT NULL,
    context     bytea                  -- UTF-8, which the database's own encoding may not hold
);

-- Where a table changed without change rows. `reshape` only gave old rows new columns.
CREATE TABLE wakeline.resets (
    instance  int NOT NULL REFERENCES wakeline.instances ON DELETE CASCADE,
    lsn       pg_lsn NOT NULL,
    command   int NOT NULL,
    kind      text NOT NULL CHECK (kind IN ('truncate', 'reshape', 'resync', 'gap')),
    cause     text NOT NULL,
    after_lsn pg_lsn,
    recorded_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (instance, lsn, command)
);

CREATE TABLE wakeline.ddl (
    instance               int NOT NULL REFERENCES wakeline.instances ON DELETE CASCADE,
    required_column_update boolean NOT NULL,
    ddl_command            text NOT NULL,
    ddl_lsn                pg_lsn NOT NULL,
    ddl_time               timestamptz NOT NULL
);

CREATE TABLE wakeline.jobs (
    job_type        text PRIMARY KEY,
    job_id          uuid NOT NULL DEFAULT gen_random_uuid(),
    maxtrans        int NOT NULL DEFAULT 0,
    maxscans        int NOT NULL DEFAULT 0,
    continuous      boolean NOT NULL DEFAULT false,
    pollinginterval bigint NOT NULL DEFAULT 0,
    retention       bigint NOT NULL DEFAULT 0,
    threshold       bigint NOT NULL DEFAULT 0,
    schedule        text,
    max_retention   bigint,            -- minutes; NULL means 14 days beyond retention
    -- Capture: it should be running. Cleanup: a run has been asked for, besides the schedule.
    started         boolean NOT NULL DEFAULT false,
    last_run        timestamptz NOT NULL DEFAULT now()
);

CREATE TABLE wakeline.consumers (
    name          text NOT NULL,
    feed          text NOT NULL CHECK (feed IN ('capture', 'track')),
    instances     int[],               -- NULL means all of the feed's
    position      pg_lsn NOT NULL,
    owner         text NOT NULL DEFAULT current_user,
    registered_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (name, feed)
);

-- The last 32 scans and errors. Unlogged: they start afresh after a crash or a failover.
-- Their sequences are logged, since an unlogged one can be unreadable on a promoted standby (seen on 16).
CREATE SEQUENCE wakeline.scan_ids;
CREATE SEQUENCE wakeline.error_ids;

CREATE UNLOGGED TABLE wakeline.scans (
    session_id       bigint PRIMARY KEY DEFAULT nextval('wakeline.scan_ids'),
    start_time       timestamptz NOT NULL,
    end_time         timestamptz NOT NULL,
    start_lsn        pg_lsn NOT NULL,
    end_lsn          pg_lsn NOT NULL,
    tran_count       bigint NOT NULL,
    command_count    bigint NOT NULL,
    last_commit_lsn  pg_lsn,
    last_commit_time timestamptz
);

CREATE UNLOGGED TABLE wakeline.errors (
    id            bigint PRIMARY KEY DEFAULT nextval('wakeline.error_ids'),
    entry_time    timestamptz NOT NULL DEFAULT clock_timestamp(),
    start_lsn     pg_lsn,
    error_message text NOT NULL
);
