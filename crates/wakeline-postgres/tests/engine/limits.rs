//! Nothing leaves capture stuck for good: not a change that it cannot take, nor a connection that goes silent.

use std::sync::Arc;

use wakeline_core::{Feed, Start};
use wakeline_sandbox::Postgres;
use wakeline_torture::Proxy;

use crate::harness::*;

const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY, note text)";

/// `script` must lead to a gap with `cause`, after which capture goes on.
fn is_a_gap(db: &Db, script: &str, cause: &str) {
    let mut follower = db.follow(Feed::Capture, &["t"], Start::Earliest);
    db.sql(script);
    wait_for("the gap", || db.sql("SELECT count(*) > 0 FROM cdc.resets WHERE kind = 'gap'") == "t");
    db.gap(&mut follower, cause);
    db.sql("INSERT INTO t (id) VALUES (99)");
    assert_eq!(db.captured("SELECT count(*) FROM cdc.public_t_ct WHERE id = 99"), "1");
}

#[test]
fn a_change_of_over_a_gigabyte_is_a_gap() {
    // Each value takes a few megabytes on disk.
    let setup = "CREATE TABLE t (id int PRIMARY KEY, note text COMPRESSION lz4);
                 INSERT INTO t VALUES (1, repeat(repeat('x', 1 << 20), 520))";
    is_a_gap(&Db::new(18, setup, &["t"]), "UPDATE t SET note = note || 'y'", "cannot decode a change");
}

#[test]
fn text_with_no_unicode_form_is_a_gap() {
    let server = Arc::new(Postgres::builder().major(14).encoding("WIN1252").start().unwrap());
    let mut db = Db::on(server, "postgres", TABLE, &["t"]);
    // A job that pauses reads through the SQL function, where the other tests here stream.
    db.stop();
    db.sql("CALL cdc.sp_cdc_change_job(pollinginterval => 1)");
    db.start();
    is_a_gap(&db, "INSERT INTO t VALUES (1, chr(129))", "cannot decode a change");
}

#[test]
fn a_row_too_wide_for_its_change_table_is_a_gap() {
    let columns: String = (0..1005).map(|index| format!(", c{index} bigint")).collect();
    let db = Db::new(18, &format!("CREATE TABLE t (id int PRIMARY KEY{columns})"), &["t"]);
    is_a_gap(&db, &format!("INSERT INTO t VALUES (1{})", ", 1".repeat(1005)), "does not fit");
}

#[test]
fn a_column_too_many_is_a_gap() {
    let db = Db::new(18, TABLE, &["t"]);
    // As after years of DDL: dropped columns count towards the server's limit.
    let room = db.sql("SELECT 1600 - relnatts FROM pg_class WHERE oid = 'cdc.public_t_ct'::regclass").parse().unwrap();
    let each = |action: &str| {
        (0usize..room).map(|index| action.replace('#', &index.to_string())).collect::<Vec<_>>().join(",")
    };
    db.captured(&format!("ALTER TABLE cdc.public_t_ct {}", each("ADD c# int")));
    db.sql(&format!("ALTER TABLE cdc.public_t_ct {}", each("DROP c#")));
    is_a_gap(&db, "ALTER TABLE t ADD late int DEFAULT 1", "1600 columns");
}

#[test]
fn deep_and_large_values_pass_as_they_are() {
    let db = Db::new(18, "CREATE TABLE t (id int PRIMARY KEY, deep jsonb, cube int[], large text)", &["t"]);
    let mut follower = db.follow(Feed::Capture, &["t"], Start::Earliest);
    let deep = "[".repeat(5000) + &"]".repeat(5000);
    db.sql(&format!("INSERT INTO t VALUES (1, '{deep}', '{{{{{{{{{{{{7}}}}}}}}}}}}', repeat('x', 20 << 20))"));
    let expected = serde_json::json!({"id": 1, "deep": deep, "cube": [[[[[[7]]]]]], "large": "x".repeat(20 << 20)});
    assert!(db.read(&mut follower)[0]["after"] == expected);
}

#[test]
fn a_dropped_change_table_is_a_gap_in_that_table_alone() {
    let db = Db::new(18, &format!("{TABLE}; CREATE TABLE u (LIKE t INCLUDING ALL)"), &["t", "u"]);
    let mut followers = ["t", "u"].map(|table| db.follow(Feed::Capture, &[table], Start::Earliest));
    db.captured("DROP TABLE cdc.public_t_ct; INSERT INTO t VALUES (1); INSERT INTO u VALUES (2)");
    assert_eq!(brief(&db.read(&mut followers[1])), ["Insert {id:2,note:null}"]);
    db.gap(&mut followers[0], "disabled");
}

fn outlives_silence_of(backend_type: &str) {
    let mut db = Db::empty(shared(18), "postgres");
    let proxy = Proxy::to(db.server.port()).unwrap();
    let url = format!("postgres://postgres@127.0.0.1:{}/{}", proxy.port, db.name);
    db.engine = wakeline_postgres::open(&url).unwrap().database(&db.name);
    db.sql(TABLE);
    db.apply(&spec(&["t"]));
    db.start();
    let sessions = "FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'wakeline capture'";
    wait_for("the stream", || {
        db.captured(&format!("SELECT count(*) {sessions} AND backend_type = 'walsender'")) == "1"
    });
    let ports = db.captured(&format!("SELECT client_port {sessions} AND backend_type = '{backend_type}'"));
    let mut links = proxy.links();
    links.retain(|link| ports.lines().any(|port| port == link.client_port().unwrap().to_string()));
    assert!(!links.is_empty());
    links.iter().for_each(|link| link.set_silent(true));
    db.sql("INSERT INTO t VALUES (1)");
    wait_for("the change", || db.sql("SELECT count(*) FROM cdc.public_t_ct") == "1");
    assert_eq!(db.sql("SELECT count(*) FROM cdc.resets"), "0");
}

#[test]
fn a_silent_stream_is_replaced() {
    outlives_silence_of("walsender");
}

#[test]
fn a_silent_writer_is_replaced() {
    outlives_silence_of("client backend");
}
