INSERT INTO wakeline.instances (object_id, create_date, is_own)
SELECT object_id, create_date, 0 FROM cdc.change_tables WHERE capture_instance = @instance;
