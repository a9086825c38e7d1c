-- What the writers write to, and the ledger: a trigger records each change in its own transaction,
-- so the ledger holds exactly what committed, and Wakeline never touches it.

CREATE SEQUENCE versions;
CREATE TABLE template (id int NOT NULL, v bigint NOT NULL DEFAULT nextval('versions'), note text, extra int DEFAULT 0);
ALTER TABLE template ALTER note SET STORAGE EXTERNAL;

CREATE TABLE plain (LIKE template INCLUDING ALL, PRIMARY KEY (id));
CREATE TABLE scratch (LIKE plain INCLUDING ALL);
CREATE TABLE tracked (LIKE plain INCLUDING ALL);
CREATE TABLE keyless (LIKE template INCLUDING ALL);
CREATE TABLE parted (LIKE plain INCLUDING ALL) PARTITION BY RANGE (id);
CREATE TABLE parted_low PARTITION OF parted FOR VALUES FROM (0) TO (100);
CREATE TABLE parted_high PARTITION OF parted FOR VALUES FROM (100) TO (1000);

INSERT INTO plain (id) SELECT generate_series(0, 199, 2);
INSERT INTO scratch (id) SELECT id FROM plain;
INSERT INTO tracked (id) SELECT id FROM plain;
INSERT INTO parted (id) SELECT id FROM plain;

CREATE TABLE ledger (n bigserial, xid xid8 DEFAULT pg_current_xact_id(), name text, before jsonb, after jsonb);

CREATE FUNCTION record() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    before jsonb;
    after  jsonb;
BEGIN
    IF TG_LEVEL = 'ROW' THEN
        before := to_jsonb(OLD);
        after := to_jsonb(NEW);
    END IF;
    -- A change of key is a delete and an insert.
    IF before -> 'id' <> after -> 'id' THEN
        INSERT INTO ledger (name, before) VALUES (TG_ARGV[0], before);
        before := NULL;
    END IF;
    INSERT INTO ledger (name, before, after) VALUES (TG_ARGV[0], before, after);
    RETURN NULL;
END $$;

SELECT format('CREATE TRIGGER record AFTER INSERT OR UPDATE OR DELETE ON %I FOR EACH ROW EXECUTE FUNCTION record(%1$L)', name)
FROM unnest('{plain, scratch, keyless, parted}'::text[]) name \gexec
CREATE TRIGGER record_truncate AFTER TRUNCATE ON scratch EXECUTE FUNCTION record('scratch');
