-- Readers must not see the new instance before they can see whose it is.
SET XACT_ABORT ON;
BEGIN TRANSACTION;
/*{enable}*/
COMMIT TRANSACTION;
-- From here on every write is captured whole. If no row has a new value yet, readers need no new snapshot.
IF NOT EXISTS (SELECT 1 FROM [{table}] WHERE 1 = 0 /*{tests}*/)
    UPDATE wakeline.instances SET began_empty = 1
    WHERE object_id = (SELECT object_id FROM cdc.change_tables WHERE capture_instance = @instance);
