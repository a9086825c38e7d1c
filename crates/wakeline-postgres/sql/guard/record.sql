SELECT wakeline.record($1::bigint, ROW(NULL, $2::timestamptz, $3::text, $4::text, $5::text, $6::text, $7::bigint, $8::text)::wakeline.journal)
