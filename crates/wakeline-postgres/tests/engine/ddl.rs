//! Instances follow their tables: with event triggers and without, with capture at the head and behind.

use wakeline_core::{Feed, Start};

use crate::harness::*;

on_each_version!(
    columns,
    types,
    tables,
    partitions,
    a_lowered_replica_identity,
    drift_shows_until_capture_gets_there,
    views_on_change_tables_do_not_stop_capture
);

/// Each step has the events that it must give. Capture is stopped during every other one: the odd on 14, the even on 18.
fn check(major: u32, setup: &str, steps: &[(&str, &[&str])], then: impl Fn(&Db)) {
    for role in ["postgres", "owner"] {
        let mut db = Db::on(shared(major), role, setup, &["t"]);
        let mut follower = db.follow(Feed::Capture, &["t"], Start::Earliest);
        for (index, (script, expected)) in steps.iter().enumerate() {
            let is_behind = index % 2 == (major / 4 % 2) as usize;
            if is_behind {
                db.stop();
            }
            db.sql(script);
            if is_behind {
                db.start();
            }
            // Without a trigger, the resync comes when the DDL is noticed.
            let sorted = |events: Vec<String>| -> (Vec<_>, Vec<_>) {
                events.into_iter().partition(|event| role == "owner" && event == "Resync")
            };
            assert_eq!(
                sorted(brief(&db.read(&mut follower))),
                sorted(expected.iter().map(|event| event.to_string()).collect()),
                "{role}: {script}"
            );
        }
        assert_eq!(db.sql("SELECT string_agg(error_message, '; ') FROM cdc.dm_cdc_errors"), "");
        then(&db);
    }
}

fn columns(major: u32) {
    let steps: &[(&str, &[&str])] = &[
        (
            "INSERT INTO t VALUES (1, 1); ALTER TABLE t ADD b text; INSERT INTO t VALUES (2, 2, 'x')",
            &["Insert {a:1,id:1}", "Insert {a:2,b:x,id:2}"],
        ),
        ("ALTER TABLE t ADD c int DEFAULT 7; DELETE FROM t WHERE id = 1", &["Resync", "Delete {a:1,b:null,c:7,id:1}"]),
        ("ALTER TABLE t DROP b; UPDATE t SET a = 3", &["Update {a:3,c:7,id:2}"]),
        ("ALTER TABLE t RENAME a TO z; UPDATE t SET z = 4", &["Resync", "Update {c:7,id:2,z:4}"]),
        ("ALTER TABLE t ADD b int; UPDATE t SET b = 5", &["Update {b:5,c:7,id:2,z:4}"]),
        ("ALTER TABLE t DROP c, ADD c int", &["Resync"]),
        ("ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (z)", &["Resync"]),
        ("UPDATE t SET z = 9", &["Delete {b:5,c:null,id:2,z:4}", "Insert {b:5,c:null,id:2,z:9}"]),
    ];
    check(major, "CREATE TABLE t (id int PRIMARY KEY, a int)", steps, |db| {
        assert_eq!(db.sql("SELECT min(z), max(b), max(__$3_b) FROM cdc.public_t_ct"), "1|5|x");
        assert_eq!(db.sql("SELECT count(*) FROM cdc.ddl_history"), "7");
        db.sql("VACUUM FULL t; CREATE INDEX ON t (b)");
        assert_eq!(db.captured("SELECT count(*) FROM cdc.ddl_history"), "7");
    });
}

fn types(major: u32) {
    let steps: &[(&str, &[&str])] = &[
        ("INSERT INTO t VALUES (1, 1, 'abc')", &["Insert {id:1,n:1,s:abc}"]),
        ("ALTER TABLE t ALTER s TYPE varchar(20); UPDATE t SET s = '12'", &["Update {id:1,n:1,s:12}"]),
        ("ALTER TABLE t ALTER n TYPE bigint; UPDATE t SET n = 5e9", &["Resync", "Update {id:1,n:5000000000,s:12}"]),
        ("ALTER TABLE t ALTER n TYPE bigint USING n / 1e9", &["Resync"]),
        ("ALTER TABLE t ALTER s TYPE int USING s::int; UPDATE t SET s = 13", &["Resync", "Update {id:1,n:5,s:13}"]),
        ("ALTER TABLE t ALTER n TYPE smallint; UPDATE t SET n = 6", &["Resync", "Update {id:1,n:6,s:13}"]),
    ];
    check(major, "CREATE TABLE t (id int PRIMARY KEY, n int, s varchar(5))", steps, |db| {
        // History that did not fit is kept, and a reader that starts late still gets it under the column's name.
        assert_eq!(
            db.sql("SELECT max(__$3_s), max(__$2_n), max(s), max(n) FROM cdc.public_t_ct"),
            "abc|5000000000|13|6"
        );
        assert_eq!(
            brief(&db.read(&mut db.follow(Feed::Capture, &["t"], Start::Earliest)))[0],
            "Insert {id:1,n:1,s:abc}"
        );
    });
}

fn tables(major: u32) {
    let steps: &[(&str, &[&str])] = &[
        (
            "INSERT INTO t VALUES (1); TRUNCATE t; INSERT INTO t VALUES (2)",
            &["Insert {id:1}", "Truncate", "Insert {id:2}"],
        ),
        ("ALTER TABLE t RENAME TO u; INSERT INTO u VALUES (3)", &["Insert {id:3}"]),
        ("CREATE SCHEMA s; ALTER TABLE u SET SCHEMA s; INSERT INTO s.u VALUES (4)", &["Insert {id:4}"]),
        ("INSERT INTO s.u VALUES (5); DROP TABLE s.u", &["Insert {id:5}", "Truncate"]),
    ];
    check(major, "CREATE TABLE t (id int PRIMARY KEY)", steps, |db| {
        db.sql("CREATE TABLE t (name text)");
        db.apply(&spec(&["t"]));
        db.sql("INSERT INTO t VALUES ('new')");
        assert_eq!(
            db.captured("SELECT name, (SELECT count(*) FROM cdc.public_t_dropped_1_ct) FROM cdc.public_t_ct"),
            "new|5"
        );
    });
}

fn partitions(major: u32) {
    let setup =
        "CREATE TABLE t (id int, v text) PARTITION BY LIST (id); CREATE TABLE p1 PARTITION OF t FOR VALUES IN (1);
                 CREATE TABLE p2 (v text, id int); ALTER TABLE t ATTACH PARTITION p2 FOR VALUES IN (2)";
    let steps: &[(&str, &[&str])] = &[
        (
            "INSERT INTO t VALUES (1, 'a'); UPDATE t SET id = 2; UPDATE t SET v = 'b'",
            &["Insert {id:1,v:a}", "Delete {id:1,v:a}", "Insert {id:2,v:a}", "Update {id:2,v:b}"],
        ),
        ("CREATE TABLE p3 PARTITION OF t FOR VALUES IN (3); CREATE TABLE p9 PARTITION OF t FOR VALUES IN (9)", &[]),
        (
            "INSERT INTO t VALUES (3, 'c'); UPDATE p3 SET v = 'd'; TRUNCATE p9; DROP TABLE p9",
            &["Insert {id:3,v:c}", "Update {id:3,v:d}"],
        ),
        ("TRUNCATE p2", &["Resync"]),
        (
            "CREATE TABLE p4 AS SELECT 4 AS id, 'e' AS v; ALTER TABLE t ATTACH PARTITION p4 FOR VALUES IN (4)",
            &["Resync"],
        ),
        ("ALTER TABLE t DETACH PARTITION p4", &["Resync"]),
        ("UPDATE p4 SET v = 'f'; DROP TABLE p3", &["Resync"]),
        ("TRUNCATE t", &["Truncate"]),
    ];
    check(major, setup, steps, |db| {
        assert_eq!(db.sql("SELECT relreplident FROM pg_class WHERE relname = 'p4'"), "d");
        let mut follower = db.follow(Feed::Capture, &["t"], Start::Now);
        db.sql("CREATE UNLOGGED TABLE p5 PARTITION OF t FOR VALUES IN (5)");
        db.gap(&mut follower, "unlogged");
        assert!(
            block_on(db.engine.join(Feed::Capture, None, &follower.tables, Start::Now))
                .unwrap_err()
                .message
                .contains("unlogged")
        );
    });
}

fn a_lowered_replica_identity(major: u32) {
    for role in ["postgres", "owner"] {
        let db = Db::on(
            shared(major),
            role,
            "CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 0)",
            &["t"],
        );
        let mut follower = db.follow(Feed::Capture, &["t"], Start::Earliest);
        db.sql("BEGIN; ALTER TABLE t REPLICA IDENTITY DEFAULT; UPDATE t SET v = 1; COMMIT");
        match role {
            "postgres" => assert_eq!(db.read(&mut follower)[0]["before"]["v"], 0),
            _ => _ = db.gap(&mut follower, "no before image"),
        }
        assert_eq!(db.captured("SELECT relreplident FROM pg_class WHERE relname = 't'"), "f");
    }
}

fn drift_shows_until_capture_gets_there(major: u32) {
    let mut db = Db::new(major, "CREATE TABLE t (id int PRIMARY KEY, a int, b int, hidden int)", &[]);
    db.sql("CALL cdc.sp_cdc_enable_table('public', 't'); CALL cdc.sp_cdc_enable_table('public', 't', 'some', captured_column_list => 'id, a')");
    db.stop();
    db.sql("ALTER TABLE t ADD c int, DROP b, ALTER a TYPE text; INSERT INTO t VALUES (1, 'x', 2, 3)");
    let drift = |db: &Db| {
        block_on(db.engine.status()).unwrap().tables.into_iter().map(|table| table.drift.len()).collect::<Vec<_>>()
    };
    assert_eq!(drift(&db), [3, 1]);
    db.start();
    // A column that was left out on purpose stays out, and so do new ones.
    assert_eq!(db.captured("SELECT to_jsonb(c) ?| '{hidden,c}', a FROM cdc.some_ct c"), "f|x");
    assert_eq!(drift(&db), [0, 0]);
}

fn views_on_change_tables_do_not_stop_capture(major: u32) {
    let db = Db::new(major, "CREATE TABLE t (id int PRIMARY KEY, n int)", &["t"]);
    db.sql(
        "CREATE VIEW direct AS SELECT n FROM cdc.public_t_ct;
            CREATE VIEW indirect AS SELECT n FROM cdc.fn_cdc_get_all_changes_public_t('0/0', '0/0', 'all');
            ALTER TABLE t ALTER n TYPE bigint, ADD m int; INSERT INTO t VALUES (1, 5e9, 2)",
    );
    assert_eq!(db.captured("SELECT n, m FROM cdc.public_t_ct"), "5000000000|2");
}
