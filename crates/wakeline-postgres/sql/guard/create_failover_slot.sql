SELECT pg_create_logical_replication_slot(wakeline.slot_name() || '_failover', 'pgoutput', failover => true);
