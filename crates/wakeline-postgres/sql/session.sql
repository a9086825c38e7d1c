-- Every session reads and writes values the same way, whatever the role's or the server's defaults.
SET search_path = pg_catalog, pg_temp;
SET datestyle = 'ISO, YMD';
SET intervalstyle = postgres;
SET timezone = 'UTC';
SET extra_float_digits = 3;
SET bytea_output = hex;
SET xmloption = content;
SET standard_conforming_strings = on;
SET default_transaction_isolation = 'read committed';
SET default_transaction_read_only = off;
SET row_security = on;
SET client_min_messages = error;
SET jit = off;
SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SELECT set_config(name, '0', false) FROM (VALUES ('idle_session_timeout'), ('transaction_timeout')) s(name)
WHERE current_setting(name, true) IS NOT NULL;
-- Bytes of no known encoding pass as they are. The reader checks them, and can name the column.
SELECT set_config('client_encoding', 'SQL_ASCII', false) WHERE current_setting('server_encoding') = 'SQL_ASCII';
