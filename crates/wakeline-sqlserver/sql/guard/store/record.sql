IF @id IS NULL
BEGIN
    INSERT INTO wakeline.journal (logged_at, node, action, what, why, down_seconds, outcome)
    VALUES (CAST(@at AS datetime2), @node, @action, @what, @why, @down_seconds, @outcome);
    SET @id = SCOPE_IDENTITY();
    DELETE FROM wakeline.journal WHERE id <= @id - 100000;
END;
ELSE
    -- A failover may have lost that row and given its id to another.
    UPDATE wakeline.journal SET outcome = @outcome WHERE id = @id AND action = @action AND outcome = N'started';
SELECT @id AS id;
