//! The PostgreSQL mirror, and `verify` on it.

use std::{thread, time::Duration};

use rand::{Rng, SeedableRng, rngs::StdRng};

use crate::support::*;

/// Pipeline `out` mirrors into `target`. `pipeline` ends its section.
fn configure(wakeline: &Wakeline, db: &Database, target: &Database, source: &str, pipeline: &str) {
    wakeline.configure(db, source, pipeline);
    wakeline.write("wakeline.toml", wakeline.read("wakeline.toml").replace("file:out.jsonl", &target.url()));
}

fn mirrored(db: &Database, target: &Database, source: &str, pipeline: &str) -> Wakeline {
    let wakeline = Wakeline::empty();
    configure(&wakeline, db, target, source, pipeline);
    wakeline.ok("apply --yes");
    wakeline
}

/// Two PostgreSQL databases, after `script` has run in the first.
fn pair(script: &str) -> (Database, Database, Wakeline) {
    let (db, target) = (Database::postgres18(), Database::postgres14());
    db.sql(script);
    let wakeline = mirrored(&db, &target, "capture = ['public.*']", "");
    (db, target, wakeline)
}

/// The servers print the rows, so nothing of Wakeline's takes part in the comparison.
#[track_caller]
fn assert_same(db: &Database, target: &Database, table: &str) {
    let query = format!("SELECT to_jsonb(t)::text COLLATE \"C\" FROM {table} t ORDER BY 1");
    assert_eq!(target.sql(&query), db.sql(&query));
}

const ORDERS: &str = "CREATE TABLE orders (id int PRIMARY KEY, status text);
    INSERT INTO orders SELECT i, 's' || i FROM generate_series(1, 20) i;";

#[test]
fn every_type_arrives_exactly_in_snapshot_and_stream() {
    let table = r#""Odd ""name"" {x}""#;
    let rows = |first: u8| {
        format!(
            r#"INSERT INTO {table} VALUES
            ('\x0{first}00', E'a\tb\\c"{{}},', true, -32768, 9223372036854775807, 0.1, 'NaN', 12.3400, '0044-03-15 BC',
             '24:00', '12345-01-02 03:04:05.678901', '0001-01-01 00:00+02', gen_random_uuid(), '{{"b": 1,  "a": "\n"}}',
             '{{"a": 1.10}}', '1 mon -2 days', '10.0.0.1', '[1,5)', 'sad', ARRAY[['a"\', NULL], ['NULL', '']],
             ARRAY['\x5c00'::bytea], ARRAY['-infinity', '0001-01-01 BC']::date[], ARRAY['Infinity', 1e300]::float8[]);
            INSERT INTO {table} (k, "T t", d, texts) VALUES ('\x0{first}01', 'é', 'infinity', '{{}}');"#
        )
    };
    let (db, target, wakeline) = pair(&format!(
        r#"CREATE TYPE mood AS ENUM ('sad'); CREATE TABLE empty (id int PRIMARY KEY);
        CREATE TABLE {table} (k bytea, "T t" varchar(20), b bool, s int2, l int8, r real, f float8, n numeric, d date,
            tm time, ts timestamp, tz timestamptz, u uuid, j json, jb jsonb, iv interval, ip inet, range int4range, m mood,
            texts text[], blobs bytea[], days date[], floats float8[], PRIMARY KEY ("T t", k)); {}"#,
        rows(1)
    ));
    wakeline.ok("run --once");
    db.sql(&format!(
        "{}; UPDATE {table} SET s = 1 WHERE k = '\\x0100'; DELETE FROM {table} WHERE k = '\\x0101'",
        rows(2)
    ));
    wakeline.ok("run --once");
    assert_same(&db, &target, table);
    assert_same(&db, &target, "empty");
    assert_says!(wakeline.ok("verify out"), "3 rows, no difference");
}

#[test]
fn rows_swap_unique_values_change_keys_and_are_truncated() {
    let (db, target, wakeline) = pair(ORDERS);
    wakeline.ok("run --once");
    target.sql("CREATE UNIQUE INDEX ON orders (status)");
    db.sql("UPDATE orders SET status = 's' || 3 - id WHERE id <= 2; UPDATE orders SET id = 1001 WHERE id = 3");
    wakeline.ok("run --once");
    assert_same(&db, &target, "orders");
    db.sql("INSERT INTO orders VALUES (50, 'gone'); TRUNCATE orders; INSERT INTO orders VALUES (1, 'kept')");
    wakeline.ok("run --once");
    assert_same(&db, &target, "orders");
}

/// A table with no key shows any change that was applied twice.
#[test]
fn is_exactly_once_through_kills_and_lost_connections() {
    let (db, target, wakeline) = pair(&format!("{ORDERS} CREATE TABLE visits (page int, note text)"));
    wakeline.ok("run --once");
    let statements = [
        "INSERT INTO visits SELECT $any FROM generate_series(1, 30)",
        "DELETE FROM visits WHERE ctid IN (SELECT ctid FROM visits WHERE page = $any LIMIT 7)",
        "UPDATE visits SET note = '$new' WHERE ctid IN (SELECT ctid FROM visits WHERE page = $any LIMIT 2)",
        "UPDATE orders SET status = '$new' WHERE id = $any; INSERT INTO orders VALUES ($new, 'new')",
    ];
    let mut random = StdRng::seed_from_u64(6);
    thread::scope(|scope| {
        let _writer = Writer::start(scope, &db, statements.map(String::from).into());
        for round in 0..10 {
            let checkpoint = || target.sql("SELECT checkpoint FROM wakeline_mirror.checkpoints");
            let (before, mut process) = (checkpoint(), wakeline.start("run"));
            if round % 3 == 0 {
                process.until("a commit", |_| checkpoint() != before);
                target.sql(
                    "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
                     WHERE datname = current_database() AND usename = current_user AND pid <> pg_backend_pid()",
                );
            }
            thread::sleep(Duration::from_millis(random.random_range(50..600)));
        }
    });
    std::fs::remove_dir_all(wakeline.path(".wakeline")).unwrap();
    wakeline.ok("run --once");
    assert_same(&db, &target, "visits");
    assert_same(&db, &target, "orders");
    wakeline.ok("verify out");
}

#[test]
fn copies_follow_their_columns() {
    let (db, target, wakeline) = pair(ORDERS);
    wakeline.ok("run --once");
    target.sql("CREATE INDEX mine ON orders (id)");
    for (ddl, is_in_place) in [
        ("ADD note int", true),
        ("ALTER note TYPE bigint", false),
        ("ADD total numeric DEFAULT random()", false),
        ("DROP note", true),
        ("RENAME status TO state", false),
        ("ADD note text", false),
        ("ALTER total TYPE text", false),
        ("DROP CONSTRAINT orders_pkey, ADD PRIMARY KEY (state, id)", false),
    ] {
        let untouched = || target.sql("SELECT xmin FROM orders WHERE id = 20");
        let before = untouched();
        db.sql(&format!(
            "UPDATE orders SET id = id WHERE id = 1; ALTER TABLE orders {ddl}; UPDATE orders SET id = id WHERE id = 2"
        ));
        wakeline.ok("run --once");
        assert_same(&db, &target, "orders");
        assert!(!is_in_place || untouched() == before, "{ddl} took a snapshot");
    }
    assert_eq!(target.sql("SELECT 'mine'::regclass"), "mine");

    target.sql("DROP TABLE orders");
    db.sql("DELETE FROM orders WHERE id = 1");
    wakeline.ok("run --once");
    assert_same(&db, &target, "orders");
}

#[test]
fn a_table_that_it_did_not_make_is_cleared_only_when_told() {
    let (db, target, wakeline) = pair(ORDERS);
    let source = "capture = ['public.*']";
    target.sql("CREATE TABLE orders (id int, status varchar(1)); INSERT INTO orders VALUES (99, 'x')");
    wakeline.ok("resync out");
    assert_says!(
        wakeline.exits(2, "run --once"),
        "public.orders exists, and this pipeline did not make it",
        "overwrite"
    );
    configure(&wakeline, &db, &target, source, "mirror.schema = 'shop'");
    wakeline.ok("run --once");
    assert_eq!(target.sql("SELECT (SELECT count(*) FROM shop.orders), id FROM public.orders"), "20|99");

    configure(&wakeline, &db, &target, source, "mirror.overwrite = true");
    wakeline.ok("run --once");
    assert_same(&db, &target, "orders");

    configure(&wakeline, &db, &db, source, "mirror.overwrite = true");
    assert_says!(wakeline.exits(2, "run --once"), "public.orders is captured or published");
    assert_eq!(db.sql("SELECT count(*) FROM orders"), "20");
}

#[test]
fn verify_names_the_keys_that_differ_and_resync_mends_them() {
    let (db, target, wakeline) = pair(ORDERS);
    wakeline.ok("run --once");
    target.sql("UPDATE orders SET status = NULL WHERE id = 3; UPDATE orders SET id = 99 WHERE id = 12");
    db.sql("DELETE FROM orders WHERE id = 5");
    let output = wakeline.exits(1, "verify out");
    assert_says!(output, "differs in 3 keys", "changes to 1 key", r#"different  {"id":3}"#);
    assert_says!(output, r#"missing    {"id":12}"#, r#"extra      {"id":99}"#);
    wakeline.ok("resync out public.orders");
    wakeline.ok("run --once");
    assert_eq!(wakeline.json("verify out")["tables"][0]["rows"], 19);
}

#[test]
fn mirrors_sql_server_and_puts_aside_what_postgres_cannot_hold() {
    let (db, target) = (Database::sqlserver(), Database::postgres18());
    db.sql(
        "CREATE TABLE Orders (Id int PRIMARY KEY, Paid bit, Total money, At datetimeoffset(7), Day datetime2(7),
             Ref uniqueidentifier, Raw varbinary(10), Note nvarchar(20));
         INSERT INTO Orders VALUES (1, 1, 12.5, '2027-01-02T09:30:00.1234567+02:00', '9999-12-31T23:59:59.9999999',
             '0E984725-C51C-4BF4-9960-E1C80E27ABA0', 0x00FF, N'é');
         CREATE TABLE Customers (Id int PRIMARY KEY, Name nvarchar(20));
         INSERT INTO Customers VALUES (1, N'a'), (2, N'b')",
    );
    let source = "capture = ['dbo.Orders']\ntrack = ['dbo.Customers']";
    let wakeline = mirrored(&db, &target, source, "");
    wakeline.ok("run --once");
    db.sql("UPDATE Orders SET Paid = 0; DELETE FROM Customers WHERE Id = 1; UPDATE Customers SET Name = N'c'");
    wakeline.ok("run --once");
    assert_eq!(
        target.sql(r#"SET timezone = 'UTC'; TABLE dbo."Orders"; TABLE dbo."Customers""#),
        "1|f|12.5000|2027-01-02 07:30:00.123456+00|9999-12-31 23:59:59.999999|\
         0e984725-c51c-4bf4-9960-e1c80e27aba0|\\x00ff|é\n2|c"
    );
    wakeline.ok("verify out");

    db.sql("INSERT INTO Orders (Id, Note) VALUES (2, N'a' + NCHAR(0)); INSERT INTO Orders (Id) VALUES (3)");
    assert_says!(wakeline.exits(1, "run --once"), "blocked at event", "\"Note\" holds a NUL character");
    configure(&wakeline, &db, &target, source, "dead_letter = 'file:dead.jsonl'");
    wakeline.ok("run --once");
    assert_eq!(wakeline.events_in("dead.jsonl")[0]["key"]["Id"], 2);
    assert_eq!(target.sql(r#"SELECT "Id" FROM dbo."Orders" ORDER BY 1"#), "1\n3");
}
