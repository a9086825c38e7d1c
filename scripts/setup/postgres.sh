# The oldest and newest supported PostgreSQL, and the first that decodes on a standby.
for major in 14 16 18; do
    has_postgres $major || conda_install postgres$major postgresql=$major ||
        system_install postgresql-$major postgresql$major-server postgresql@$major 2>/dev/null || {
        need_any_postgres
        say "PostgreSQL $major is not to be had without micromamba: its tests will use the installed version"
        export WAKELINE_ANY_POSTGRES=1
    }
done
