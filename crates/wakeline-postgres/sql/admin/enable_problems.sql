SELECT what, fix FROM wakeline.enable_problems(jsonb_populate_record(NULL::wakeline.instances, $1::jsonb
    || jsonb_build_object('name', coalesce($1::jsonb ->> 'name', wakeline.default_name($1::jsonb ->> 'feed', ($1::jsonb ->> 'source')::regclass)))),
    wakeline.parse_columns(($1::jsonb ->> 'source')::regclass, $2))
