SELECT wakeline.seek({slot}, '{from}');
COPY (SELECT lsn, data FROM pg_logical_slot_peek_binary_changes({slot}, '{end}', NULL,
          'proto_version', '1', 'publication_names', 'wakeline', 'messages', 'true', 'binary', '{binary}'))
TO STDOUT (FORMAT binary)
