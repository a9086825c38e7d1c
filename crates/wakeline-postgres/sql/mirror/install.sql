-- The mirror's own tables. The lock keeps two pipelines from making them at once.
SELECT pg_advisory_xact_lock(hashtextextended('wakeline_mirror', 0));
CREATE SCHEMA IF NOT EXISTS wakeline_mirror;

CREATE TABLE IF NOT EXISTS wakeline_mirror.checkpoints (
    pipeline   text PRIMARY KEY,
    format     int NOT NULL,
    checkpoint text NOT NULL
);

-- The tables that a pipeline made or was told to take over. It changes no other.
CREATE TABLE IF NOT EXISTS wakeline_mirror.copies (
    pipeline      text,
    source_schema text,
    source_table  text,
    copy          regclass NOT NULL,
    -- The source's columns in order, and those dropped since the copy was last emptied.
    columns       text[] NOT NULL,
    dropped       text[] NOT NULL,
    PRIMARY KEY (pipeline, source_schema, source_table)
);
