-- Wakeline's own tables. Each batch can run again, and the format version is written last.
IF SCHEMA_ID(N'wakeline') IS NULL EXEC (N'CREATE SCHEMA wakeline AUTHORIZATION dbo');
GO
-- Readers that cleanup waits for. Each has taken everything up to and including its position.
IF OBJECT_ID(N'wakeline.consumers') IS NULL
    CREATE TABLE wakeline.consumers (
        name nvarchar(400) NOT NULL,
        feed varchar(7) NOT NULL,       -- capture or track
        tables nvarchar(max) NULL,      -- a JSON array of objects with schema and table; NULL means all
        lsn binary(10) NULL,
        version bigint NULL,
        registered_at datetime2 NOT NULL, -- UTC
        PRIMARY KEY (name, feed)
    );

-- The capture instances that Wakeline made or was told to read.
IF OBJECT_ID(N'wakeline.instances') IS NULL
    CREATE TABLE wakeline.instances (
        object_id int NOT NULL,         -- with create_date, as in cdc.change_tables
        create_date datetime NOT NULL,
        is_own bit NOT NULL,
        last_column_id int NULL,        -- uncaptured columns up to this one were left out on purpose
        start_lsn binary(10) NULL,      -- where it began, before cleanup moved that
        began_empty bit NOT NULL DEFAULT 0, -- its new columns held only NULL when it began
        replaced_id int NULL,           -- the instance that it took over from,
        replaced_lsn binary(10) NULL,   -- and that one's last change, if it was drained and dropped
        PRIMARY KEY (object_id, create_date)
    );

-- A counter for each checkpoint. One that is behind its checkpoint shows that the database was restored.
IF OBJECT_ID(N'wakeline.marks') IS NULL
    CREATE TABLE wakeline.marks (id bigint NOT NULL PRIMARY KEY, serial bigint NOT NULL);
GO
IF OBJECT_ID(N'wakeline.register_consumer') IS NULL EXEC (N'CREATE PROCEDURE wakeline.register_consumer AS RETURN 0');
IF OBJECT_ID(N'wakeline.unregister_consumer') IS NULL EXEC (N'CREATE PROCEDURE wakeline.unregister_consumer AS RETURN 0');
IF OBJECT_ID(N'wakeline.advance_mark') IS NULL EXEC (N'CREATE PROCEDURE wakeline.advance_mark AS RETURN 0');
GO
ALTER PROCEDURE wakeline.register_consumer
    @name nvarchar(400), @lsn binary(10) = NULL, @version bigint = NULL, @tables nvarchar(max) = NULL
AS
BEGIN
    SET NOCOUNT ON;
    IF (@lsn IS NULL AND @version IS NULL) OR (@lsn IS NOT NULL AND @version IS NOT NULL)
        THROW 50000, N'Give either @lsn, for CDC, or @version, for Change Tracking.', 1;
    DECLARE @feed varchar(7) = CASE WHEN @lsn IS NULL THEN 'track' ELSE 'capture' END;
    UPDATE wakeline.consumers
    SET tables = @tables, lsn = @lsn, version = @version, registered_at = SYSUTCDATETIME()
    WHERE name = @name AND feed = @feed;
    IF @@ROWCOUNT = 0
        INSERT INTO wakeline.consumers (name, feed, tables, lsn, version, registered_at)
        VALUES (@name, @feed, @tables, @lsn, @version, SYSUTCDATETIME());
END;
GO
ALTER PROCEDURE wakeline.unregister_consumer @name nvarchar(400), @feed varchar(7) = NULL
AS
BEGIN
    SET NOCOUNT ON;
    DELETE FROM wakeline.consumers WHERE name = @name AND (@feed IS NULL OR feed = @feed);
END;
GO
-- Moves a mark on from @serial, unless the database has lost that value. Serial 0 makes a new mark.
ALTER PROCEDURE wakeline.advance_mark @id bigint, @serial bigint
AS
BEGIN
    SET NOCOUNT ON;
    IF @serial = 0
        INSERT INTO wakeline.marks (id, serial) VALUES (@id, 1);
    ELSE
        UPDATE wakeline.marks SET serial = serial + 1 WHERE id = @id AND serial >= @serial;
    SELECT serial FROM wakeline.marks WHERE id = @id AND serial > @serial;
END;
GO
IF OBJECT_ID(N'wakeline.format') IS NULL CREATE TABLE wakeline.format (version int NOT NULL);
GO
IF NOT EXISTS (SELECT 1 FROM wakeline.format) INSERT INTO wakeline.format (version) VALUES (1);
GO
