//! Change Tracking.

use serde_json::json;
use wakeline_core::{Feed, Start};

use crate::harness::*;

on_each_version!(
    changes_are_net_since_a_version,
    a_slow_transaction_is_never_skipped,
    a_stale_version_is_an_error,
    events_carry_the_current_row,
    a_dropped_key_never_fails_writes
);

fn tracked(major: u32, with_columns: bool) -> Db {
    let db = Db::new(
        major,
        "CREATE TABLE t (gone int, id int PRIMARY KEY, a text, b int); ALTER TABLE t DROP gone; INSERT INTO t SELECT i, 'x', 0 FROM generate_series(1, 4) i",
        &[],
    );
    db.sql(&format!("CALL cdc.enable_change_tracking('public.t', track_columns_updated => {with_columns})"));
    db
}

const VERSION: &str = "SELECT cdc.change_tracking_current_version()";

fn changes_are_net_since_a_version(major: u32) {
    let db = tracked(major, true);
    let version = db.sql(VERSION);
    db.sql("UPDATE t SET a = 'y' WHERE id = 1; DELETE FROM t WHERE id IN (2, 3); INSERT INTO t VALUES (3), (5), (6); UPDATE t SET b = 1 WHERE id = 5;
            DELETE FROM t WHERE id = 6; BEGIN; SELECT cdc.set_change_context('sync'); UPDATE t SET id = 7 WHERE id = 4; COMMIT");
    assert_eq!(
        db.captured(&format!("SELECT string_agg(concat_ws(':', id, sys_change_operation, sys_change_columns, sys_change_context,
                                  CASE WHEN sys_change_creation_version IS NOT NULL THEN 'new' END), ' ' ORDER BY id) FROM cdc.changetable_public_t({version})")),
        r"1:U:\x04 2:D 3:U:new 4:D:sync 5:I:new 6:D:new 7:I:sync:new"
    );
    assert_eq!(
        db.sql(
            r"SELECT cdc.change_tracking_is_column_in_mask(3, '\x04'), cdc.change_tracking_is_column_in_mask(4, '\x04')"
        ),
        "t|f"
    );
    assert_eq!(
        db.sql(&format!(
            "SELECT sys_change_version > {version}, sys_change_context FROM cdc.changeversion_public_t(7)"
        )),
        "t|sync"
    );
    assert_eq!(db.sql(&format!("SELECT count(*) FROM cdc.changetable_public_t(({VERSION}))")), "0");
    db.sql("CALL cdc.disable_change_tracking('public.t')");
    db.refuses("SELECT cdc.change_tracking_min_valid_version('public.t')", "not enabled");
}

fn a_slow_transaction_is_never_skipped(major: u32) {
    let db = tracked(major, false);
    let mut slow = db.session();
    slow.run("BEGIN; UPDATE t SET b = 1 WHERE id = 1");
    db.sql("UPDATE t SET b = 1 WHERE id = 2");
    let version = db.captured(VERSION);
    slow.run("COMMIT");
    assert_eq!(db.captured(&format!("SELECT id, sys_change_columns FROM cdc.changetable_public_t({version})")), "1|");
    assert_eq!(db.sql("SELECT relreplident, relhastriggers FROM pg_class WHERE relname = 't'"), "d|f");
}

fn a_stale_version_is_an_error(major: u32) {
    let db = tracked(major, false);
    let since = |version: &str| format!("SELECT count(*) FROM cdc.changetable_public_t({version})");
    let first = db.captured(VERSION);
    db.refuses(&since("1"), "older than the minimum valid version");
    db.refuses(&since("9e18::bigint"), "beyond the current version");
    db.sql("DELETE FROM t WHERE id = 1");
    let second = db.captured(VERSION);
    db.sql("UPDATE wakeline.transactions SET captured_at = now() - interval '4 days'");
    db.captured("CALL cdc.sp_cdc_start_job('cleanup')");
    wait_for("cleanup", || db.try_as("postgres", &since(&first)).is_err());
    assert_eq!(db.sql(&since(&second)), "0");
    db.sql("TRUNCATE t");
    db.refuses(&format!("CALL cdc.wait_for_capture(); {}", since(&second)), "truncated");
}

fn events_carry_the_current_row(major: u32) {
    let db = tracked(major, true);
    let mut follower = db.follow(Feed::Track, &["t"], Start::Earliest);
    db.sql("UPDATE t SET b = 1 WHERE id = 1; UPDATE t SET b = 2 WHERE id = 1; DELETE FROM t WHERE id = 2; INSERT INTO t VALUES (9, 'n')");
    let events = db.read(&mut follower);
    assert_eq!(brief(&events), ["Update {a:x,b:2,id:1}", "Delete {id:2}", "Insert {a:n,b:null,id:9}"]);
    assert_eq!((&events[0]["before"], &events[0]["changed"]), (&json!(null), &json!(["b"])));
    follower.batch_size = 500;
    db.sql("INSERT INTO t SELECT generate_series(101, 700)");
    assert_eq!(db.read(&mut follower).len(), 600);
}

fn a_dropped_key_never_fails_writes(major: u32) {
    let db = tracked(major, false);
    let mut follower = db.follow(Feed::Track, &["t"], Start::Earliest);
    db.sql("ALTER TABLE t DROP CONSTRAINT t_pkey; UPDATE t SET b = id");
    db.gap(&mut follower, "no primary key");
    db.sql("ALTER TABLE t ADD PRIMARY KEY (b)");
    db.captured("");
    let mut follower = db.follow(Feed::Track, &["t"], Start::Now);
    db.sql("DELETE FROM t WHERE b = 2");
    assert_eq!(brief(&db.read(&mut follower)), ["Delete {b:2}"]);
}
