//! Capture never breaks the application.

use wakeline_core::{Feed, Start};

use crate::harness::*;

on_each_version!(
    a_commit_is_not_captured_before_it_is_visible,
    capture_is_never_taken_for_a_synchronous_standby,
    a_fast_shutdown_is_not_held_up,
    user_types_can_still_change,
    every_unmet_prerequisite_is_listed,
);

const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY, v int)";

fn require_standby(db: &Db, names: &str) {
    db.sql(&format!("ALTER SYSTEM SET synchronous_standby_names = '{names}'; SELECT pg_reload_conf()"));
}

fn a_commit_is_not_captured_before_it_is_visible(major: u32) {
    let db = Db::on(
        own(major, &[("synchronous_commit", "local"), ("synchronous_standby_names", "absent")]),
        "postgres",
        TABLE,
        &["t"],
    );
    db.captured("");
    let mut writer = db.session();
    writer.send("SET synchronous_commit = on; INSERT INTO t VALUES (1)");
    let waits =
        "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'wakeline capture' AND wait_event = 'PgSleep'";
    wait_for("capture to hold back its commit", || db.sql(waits) == "1");
    assert_eq!(db.sql("SELECT count(*) FROM cdc.public_t_ct"), "0");
    require_standby(&db, "");
    assert_eq!(db.captured("SELECT id FROM cdc.public_t_ct"), "1");
}

fn capture_is_never_taken_for_a_synchronous_standby(major: u32) {
    let db = Db::on(own(major, &[("synchronous_commit", "local")]), "postgres", TABLE, &["t"]);
    let senders = || db.sql("SELECT count(*) FROM pg_stat_replication");
    wait_for("the stream", || senders() == "1");
    require_standby(&db, "*");
    wait_for("the stream to end", || senders() == "0");
    db.sql("INSERT INTO t VALUES (1)");
    assert_eq!((db.captured("SELECT id FROM cdc.public_t_ct"), senders()), ("1".into(), "0".into()));
}

fn a_fast_shutdown_is_not_held_up(major: u32) {
    let db = Db::on(own(major, &[]), "postgres", TABLE, &["t"]);
    db.captured("INSERT INTO t VALUES (1); CREATE TABLE other AS SELECT 1");
    db.server.stop().and_then(|()| db.server.start()).unwrap();
    assert!(db.server.log().contains("database system is shut down"));
    assert_eq!(db.captured("SELECT id FROM cdc.public_t_ct"), "1");
}

fn user_types_can_still_change(major: u32) {
    let mut db = Db::new(
        major,
        "CREATE TYPE mood AS ENUM ('sad'); CREATE TYPE pair AS (a int, b int); CREATE TABLE t (id int PRIMARY KEY, m mood)",
        &["t"],
    );
    let mut follower = db.follow(Feed::Capture, &["t"], Start::Earliest);
    db.stop();
    db.sql("INSERT INTO t VALUES (1, 'sad'); ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'; ALTER TABLE t ADD p pair; INSERT INTO t VALUES (2, 'blue', '(1,2)');
            DROP TYPE mood, pair CASCADE; INSERT INTO t VALUES (3)");
    db.start();
    assert_eq!(
        brief(&db.read(&mut follower)),
        ["Insert {id:1,m:sad}", "Resync", "Insert {id:2,m:blue,p:(1,2)}", "Insert {id:3}"]
    );
}

fn every_unmet_prerequisite_is_listed(major: u32) {
    let server = own(major, &[("wal_level", "replica")]);
    server.sql("CREATE ROLE app LOGIN").unwrap();
    let db = Db::empty(server, "app");
    db.try_as("postgres", "CREATE TABLE theirs (); CREATE UNLOGGED TABLE fast (); ALTER TABLE fast OWNER TO app; CREATE TABLE \"Mixed\" ()").unwrap();
    let plan = block_on(db.engine.plan_apply(&spec(&["theirs", "fast", "mixed"]))).unwrap();
    let text = format!("{:?}", plan.problems);
    for expected in
        ["wal_level = logical", "REPLICATION", "GRANT postgres TO app", "unlogged", "did you mean public.\\\"Mixed"]
    {
        assert!(text.contains(expected), "{expected} in {text}");
    }
    assert_eq!(db.sql("SELECT count(*) FROM pg_namespace WHERE nspname IN ('cdc', 'wakeline')"), "0");
}

#[test]
fn a_table_whose_writes_would_fail_is_refused_or_let_go() {
    let db = Db::new(
        18,
        "CREATE TABLE listed (id int PRIMARY KEY, a int, b int); CREATE PUBLICATION some_columns FOR TABLE listed (id, a);
         CREATE TABLE virtual (id int PRIMARY KEY, twice int GENERATED ALWAYS AS (id * 2) VIRTUAL);
         CREATE TABLE shared (id int PRIMARY KEY, twice int GENERATED ALWAYS AS (id * 2) STORED); CREATE PUBLICATION theirs FOR TABLE shared;
         CREATE TABLE t (id int PRIMARY KEY, v int)",
        &["t"],
    );
    for (table, cause) in
        [("listed", "has a column list"), ("virtual", "virtual generated"), ("shared", "leaves out generated column")]
    {
        db.refuses(&format!("CALL cdc.sp_cdc_enable_table('public', '{table}')"), cause);
    }
    let mut follower = db.follow(Feed::Capture, &["t"], Start::Earliest);
    db.sql("INSERT INTO t VALUES (1); ALTER TABLE t ADD twice int GENERATED ALWAYS AS (id * 2) VIRTUAL; UPDATE t SET v = 1");
    assert_eq!(db.gap(&mut follower, "virtual generated").len(), 1);
    db.sql("ALTER TABLE t DROP twice; UPDATE t SET v = 2");
    assert_eq!(db.captured("SELECT v FROM cdc.public_t_ct WHERE __$operation = 4"), "2");
}

#[test]
fn stored_generated_columns_are_captured_where_the_log_has_them() {
    for (major, row) in [(14, "{id:1}"), (18, "{id:1,twice:2}")] {
        let db = Db::new(
            major,
            "CREATE TABLE t (id int PRIMARY KEY, twice int GENERATED ALWAYS AS (id * 2) STORED)",
            &["t"],
        );
        db.sql("INSERT INTO t VALUES (1); UPDATE t SET id = 1");
        assert_eq!(brief(&db.read(&mut db.follow(Feed::Capture, &["t"], Start::Earliest)))[1], format!("Update {row}"));
        assert_eq!(brief(&db.snapshot("t")), [format!("Read {row}")]);
    }
}
