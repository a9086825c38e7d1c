-- Makes all history older than retention, so that only the consumers' positions keep any, and starts cleanup.
UPDATE wakeline.transactions SET captured_at = now() - interval '4 days' WHERE captured_at > now() - interval '1 day';
CALL cdc.sp_cdc_start_job('cleanup');
