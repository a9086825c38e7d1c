DECLARE @result int;
EXEC @result = sys.sp_getapplock
    @Resource = N'wakeline guard', @LockMode = N'Exclusive', @LockOwner = N'Session', @LockTimeout = 0;
SELECT CAST(CASE WHEN @result >= 0 THEN 1 ELSE 0 END AS bit) AS is_taken;
