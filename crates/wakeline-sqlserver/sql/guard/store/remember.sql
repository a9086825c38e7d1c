IF NOT EXISTS (SELECT 1 FROM wakeline.guard) INSERT INTO wakeline.guard (format) VALUES (1);
UPDATE wakeline.guard
SET maxtrans = @maxtrans, maxscans = @maxscans, continuous = @continuous, pollinginterval = @pollinginterval,
    retention = @retention, threshold = @threshold, applied_on = @applied_on,
    boosted_since = CAST(@boosted_since AS datetime2), paused_until = CAST(@paused_until AS datetime2),
    held_retention = @held_retention, holds = @holds;
