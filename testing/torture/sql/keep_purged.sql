-- Keeps the change rows that cleanup deletes, so that the whole history can be checked at the end.
CREATE TABLE purged (name text, change jsonb);

CREATE FUNCTION keep() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO public.purged VALUES (TG_ARGV[0], jsonb_strip_nulls(to_jsonb(OLD)));
    RETURN NULL;
END $$;

SELECT format('CREATE TRIGGER keep AFTER DELETE ON %s FOR EACH ROW EXECUTE FUNCTION keep(%L)', object_id::regclass, source_object_id::regclass)
FROM cdc.change_tables \gexec
