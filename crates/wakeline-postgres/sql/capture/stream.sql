START_REPLICATION SLOT {slot} LOGICAL {from} (proto_version '1', publication_names 'wakeline', messages 'true', binary '{binary}')
