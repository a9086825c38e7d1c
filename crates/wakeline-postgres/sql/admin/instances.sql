SELECT i.id, i.feed, i.name AS instance, s.schema, s.name AS table, s.source IS NULL AS is_dropped, i.role_name AS role,
       i.filegroup_name AS filegroup, t.index_name AS index, i.net_changes, i.has_masks,
       ARRAY(SELECT name FROM wakeline.columns WHERE instance = i.id AND end_lsn IS NULL ORDER BY name) AS columns
FROM wakeline.instances i JOIN wakeline.sources s USING (id) LEFT JOIN cdc.change_tables t ON t.object_id = i.change_table
ORDER BY i.id
