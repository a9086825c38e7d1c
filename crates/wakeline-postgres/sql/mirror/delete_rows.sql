-- With no key, each deleted row removes one of the rows that look like it.
WITH gone AS (
    SELECT ROW({wanted})::text AS image, count(*) AS times FROM unnest({arrays}) k({names}) GROUP BY 1
), alike AS (
    SELECT t.ctid AS place, gone.times, row_number() OVER (PARTITION BY gone.image) AS nth
    FROM ONLY {table} t JOIN gone ON gone.image = ROW({held})::text
)
DELETE FROM ONLY {table} WHERE ctid = ANY (ARRAY(SELECT place FROM alike WHERE nth <= times))
