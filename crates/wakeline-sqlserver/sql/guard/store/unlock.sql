EXEC sys.sp_releaseapplock @Resource = N'wakeline guard', @LockOwner = N'Session';
