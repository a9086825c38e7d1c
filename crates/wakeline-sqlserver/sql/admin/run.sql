-- XACT_ABORT ignores RAISERROR, which is how sp_rename fails.
BEGIN TRY
    EXEC sys.sp_executesql [{batch}];
END TRY
BEGIN CATCH
    IF @@TRANCOUNT > 0 ROLLBACK;
    THROW;
END CATCH;
