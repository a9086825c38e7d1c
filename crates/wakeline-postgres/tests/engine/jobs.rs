//! The capture and cleanup jobs, consumers, and turning capture off.

use wakeline_core::{Consumer, Feed, JobState, Start};

use crate::harness::*;

on_each_version!(
    settings_apply_without_a_restart,
    cleanup_waits_for_consumers,
    a_purge_is_a_gap_only_if_it_took_unread_changes,
    rows_removed_by_hand_are_a_gap,
    disabling_respects_consumers
);

const TABLES: &str = "CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE quiet (id int PRIMARY KEY)";

fn age_history(db: &Db, by: &str) {
    db.captured(&format!("UPDATE wakeline.transactions SET captured_at = captured_at - interval '{by}'"));
}

fn clean_up(db: &Db) {
    db.captured("CALL cdc.sp_cdc_start_job('cleanup')");
    wait_for("cleanup", || db.sql("SELECT started FROM cdc.cdc_jobs WHERE job_type = 'cleanup'") == "f");
}

fn settings_apply_without_a_restart(major: u32) {
    let db = Db::new(major, TABLES, &["t"]);
    let count = || db.sql("SELECT count(*) FROM cdc.public_t_ct");
    let readers = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'wakeline capture'";
    db.captured("CALL cdc.sp_cdc_stop_job()");
    wait_for("the job to stop", || db.sql(readers) == "0");
    db.sql("DO $$ BEGIN FOR i IN 1..20 LOOP INSERT INTO t VALUES (i); COMMIT; END LOOP; END $$");
    db.refuses("CALL cdc.wait_for_capture('50ms')", "the capture job is stopped");
    assert_eq!(block_on(db.engine.status()).unwrap().jobs[0].state, JobState::Stopped);

    db.sql("CALL cdc.sp_cdc_change_job(maxtrans => 2, maxscans => 3, continuous => 0); CALL cdc.sp_cdc_start_job()");
    wait_for("one turn", || db.sql("SELECT started FROM cdc.cdc_jobs WHERE job_type = 'capture'") == "f");
    assert_eq!(count(), "6");
    db.sql("CALL cdc.sp_cdc_change_job(continuous => true, pollinginterval => 3600); CALL cdc.sp_cdc_start_job()");
    wait_for("a paced turn", || count() == "12");
    db.sql("CALL cdc.sp_cdc_drop_job('capture'); CALL cdc.sp_cdc_add_job(' Capture ', maxtrans => 7)");
    assert_eq!(db.captured("SELECT count(*) FROM cdc.public_t_ct"), "20");

    db.refuses("CALL cdc.sp_cdc_change_job('capture', retention => 5)", "settings of the cleanup job");
    db.refuses("CALL cdc.sp_cdc_change_job('cleanup', retention => 0)", "1 to 52594800");
    db.refuses("CALL cdc.sp_cdc_change_job('cleanup', schedule => 'daily')", "five cron fields");
    db.refuses("CALL cdc.sp_cdc_add_job('cleanup')", "exists already");
}

fn cleanup_waits_for_consumers(major: u32) {
    let db = Db::new(major, TABLES, &["t"]);
    let ids = || db.sql("SELECT array_agg(id ORDER BY id) FROM cdc.public_t_ct");
    db.sql("CALL cdc.sp_cdc_change_job('cleanup', threshold => 2); INSERT INTO t SELECT generate_series(1, 5)");
    db.captured(
        "CALL cdc.register_consumer('report', cdc.fn_cdc_get_max_lsn(), '{public_t}'); INSERT INTO t VALUES (6)",
    );
    // However old its commit, a change that was only just captured stays.
    db.captured("UPDATE wakeline.transactions SET commit_time = commit_time - interval '20 days'");
    clean_up(&db);
    assert_eq!(ids(), "{1,2,3,4,5,6}");
    age_history(&db, "4 days");
    clean_up(&db);
    assert_eq!(ids(), "{6}");
    db.refuses(
        "CALL cdc.sp_cdc_cleanup_change_table('public_t', cdc.fn_cdc_get_max_lsn())",
        "consumer 'report' has not read",
    );
    age_history(&db, "14 days");
    db.sql("UPDATE wakeline.jobs SET last_run = now() - interval '1 hour'");
    wait_for("the scheduled run", || ids().is_empty());
}

fn a_purge_is_a_gap_only_if_it_took_unread_changes(major: u32) {
    let mut db = Db::new(major, TABLES, &["t", "quiet"]);
    db.captured("");
    let (mut busy, mut quiet) =
        (db.follow(Feed::Capture, &["t"], Start::Now), db.follow(Feed::Capture, &["quiet"], Start::Now));
    db.sql("INSERT INTO t VALUES (1)");
    age_history(&db, "4 days");
    clean_up(&db);
    db.sql("INSERT INTO quiet VALUES (1)");
    db.captured("");
    db.stop();
    assert_eq!(brief(&db.read(&mut quiet)), ["Insert {id:1}"]);
    db.gap(&mut busy, "cleanup removed");
    assert!(db.read(&mut db.follow(Feed::Capture, &["t"], Start::Earliest)).is_empty());
}

fn rows_removed_by_hand_are_a_gap(major: u32) {
    for removal in ["TRUNCATE cdc.public_t_ct", "DELETE FROM cdc.public_t_ct"] {
        let mut db = Db::new(major, TABLES, &["t"]);
        db.captured("CALL cdc.register_consumer('report', cdc.fn_cdc_get_max_lsn())");
        let mut follower = db.follow(Feed::Capture, &["t"], Start::Now);
        db.sql("INSERT INTO t VALUES (1)");
        db.captured(removal);
        db.stop();
        db.gap(&mut follower, "removed changes");
    }
}

fn disabling_respects_consumers(major: u32) {
    let mut db = Db::new(major, TABLES, &["t", "quiet"]);
    db.captured("");
    let mut follower = db.follow(Feed::Capture, &["t", "quiet"], Start::Now);
    let consumer = Consumer {
        name: "audit".into(),
        feed: Feed::Capture,
        tables: follower.tables.clone(),
        position: follower.bookmark.position,
    };
    assert!(block_on(db.engine.register(&consumer)).unwrap());
    db.stop();
    db.sql("INSERT INTO t VALUES (1)");
    let problems = |db: &Db, table| block_on(db.engine.plan_disable(table, false)).unwrap().problems.len();
    // The change is still only in the log.
    assert_eq!([Some("t"), Some("quiet"), None].map(|table| problems(&db, table)), [1, 0, 1]);
    db.start();
    db.captured("");
    db.refuses("CALL cdc.sp_cdc_disable_table('public', 't', 'public_t')", "consumer 'audit'");
    db.sql("CALL cdc.sp_cdc_disable_table('public', 't', 'public_t', force => true); CALL cdc.sp_cdc_enable_table('public', 't')");
    db.gap(&mut follower, "disabled");

    block_on(db.engine.execute(&block_on(db.engine.plan_disable(None, true)).unwrap())).unwrap();
    let left = "SELECT (SELECT count(*) FROM pg_replication_slots WHERE database = current_database()) + (SELECT count(*) FROM pg_publication)
        + (SELECT count(*) FROM pg_event_trigger) + (SELECT count(*) FROM pg_namespace WHERE nspname IN ('cdc', 'wakeline'))
        + (SELECT count(*) FROM pg_class WHERE relreplident = 'f')";
    assert_eq!(db.sql(left), "0");
    db.apply(&spec(&["t", "quiet"]));
    db.gap(&mut follower, "set up anew");
}
