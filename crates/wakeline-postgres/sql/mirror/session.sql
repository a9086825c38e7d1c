-- Notices from users' triggers could fill the connection while rows are being sent.
SET client_min_messages = error;
SET jit = off;
