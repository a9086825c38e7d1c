IF OBJECT_ID(N'wakeline.journal') IS NOT NULL
    SELECT TOP (@limit) logged_at, node, action, what, why, down_seconds, outcome FROM wakeline.journal ORDER BY id DESC;
