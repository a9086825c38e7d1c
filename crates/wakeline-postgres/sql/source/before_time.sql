-- The LSN just before the first commit at or after $1; the newest if there is none. Before the
-- oldest that is kept, nothing is known, so any cleaned-up change may have been wanted.
SELECT CASE WHEN $1::timestamptz IS NOT NULL AND cdc.fn_cdc_map_time_to_lsn('largest less than', $1) IS NULL THEN '0/0'
            ELSE coalesce(cdc.fn_cdc_map_time_to_lsn('smallest greater than or equal', $1) - 1, cdc.fn_cdc_get_max_lsn()) END
