SELECT i.id, i.feed, i.version, i.change_table::text, i.is_live, i.all_columns, i.has_masks,
    ARRAY(SELECT wakeline.column_json(c, i.feed) FROM wakeline.columns c WHERE c.instance = i.id ORDER BY c.ordinal) AS columns,
    (SELECT coalesce(json_object_agg(leaf, has_rows), '{}') FROM wakeline.leaves WHERE instance = i.id) AS leaves
FROM wakeline.instances i
WHERE $1::int[] IS NULL OR i.id = ANY ($1)
ORDER BY i.id
