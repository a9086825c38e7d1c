//! Whatever breaks the history is a gap, and nothing else is.

use std::sync::Arc;

use wakeline_core::{Feed, Start};

use crate::harness::*;

on_each_version!(
    a_slot_that_is_dropped_or_moved_is_a_gap,
    an_invalidated_slot_is_one_gap,
    a_changed_publication_is_a_gap,
    a_restored_dump_is_another_history,
    only_a_consumer_that_saw_lost_commits_has_lost_its_history,
    a_crash_is_no_gap,
);

const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY)";

/// Breaks the history while capture is stopped, and checks that what came before and after is delivered.
fn breaks(db: &mut Db, script: &str, cause: &str) {
    db.captured("");
    let mut follower = db.follow(Feed::Capture, &["t"], Start::Now);
    db.sql("INSERT INTO t SELECT count(*) FROM t");
    db.captured("");
    db.stop();
    db.sql(&format!("INSERT INTO t SELECT count(*) FROM t; {script}"));
    db.start();
    wait_for("a gap", || {
        db.captured("SELECT string_agg(cause, '') FROM cdc.resets WHERE kind = 'gap'").contains(cause)
    });
    assert!(!db.gap(&mut follower, cause).is_empty());
    follower.bookmark =
        block_on(db.engine.join(Feed::Capture, Some(&follower.bookmark), &follower.tables, Start::Now)).unwrap();
    db.sql("INSERT INTO t SELECT count(*) FROM t");
    assert_eq!(db.read(&mut follower).len(), 1);
}

fn a_slot_that_is_dropped_or_moved_is_a_gap(major: u32) {
    let mut db = Db::new(major, TABLE, &["t"]);
    breaks(&mut db, "SELECT pg_drop_replication_slot(wakeline.slot_name())", "is gone");
    breaks(
        &mut db,
        "SELECT pg_replication_slot_advance(wakeline.slot_name(), pg_current_wal_lsn())",
        "ahead of the change tables",
    );
    db.refuses("SELECT * FROM cdc.fn_cdc_get_all_changes_public_t(cdc.fn_cdc_get_min_lsn('public_t'), cdc.fn_cdc_get_max_lsn(), 'all')", "is gone");
}

fn an_invalidated_slot_is_one_gap(major: u32) {
    let mut db = Db::on(own(major, &[("max_slot_wal_keep_size", "32MB")]), "postgres", TABLE, &["t"]);
    breaks(
        &mut db,
        &"CREATE TABLE filler (); DROP TABLE filler; SELECT pg_switch_wal(); CHECKPOINT;".repeat(5),
        "invalidated",
    );
    assert_eq!(db.sql("SELECT count(*) FROM cdc.resets"), "1");
}

fn a_changed_publication_is_a_gap(major: u32) {
    let mut db = Db::on(shared(major), "owner", TABLE, &["t"]);
    breaks(
        &mut db,
        "ALTER PUBLICATION wakeline DROP TABLE t; DELETE FROM t WHERE false; ALTER PUBLICATION wakeline ADD TABLE t",
        "taken out of publication",
    );
    let undone = "ALTER PUBLICATION wakeline SET (publish = 'insert'); ALTER PUBLICATION wakeline SET (publish = 'insert, update, delete, truncate')";
    breaks(&mut db, undone, "was changed or dropped");
    breaks(&mut Db::new(major, TABLE, &["t"]), "DROP PUBLICATION wakeline", "was changed or dropped");
}

fn a_restored_dump_is_another_history(major: u32) {
    let db = Db::new(major, TABLE, &["t"]);
    db.sql(&"CREATE TABLE filler (); DROP TABLE filler; SELECT pg_switch_wal();".repeat(4));
    let follower = db.follow(Feed::Capture, &["t"], Start::Earliest);
    db.sql("INSERT INTO t VALUES (1)");
    db.captured("");
    let dump = wakeline_sandbox::run(db.server.client("pg_dump").args(["-d", &db.name]), "").unwrap();
    // Beside its original, and on a cluster whose log has not got as far.
    for (server, cause, kept) in
        [(db.server.clone(), "restored or copied", "{1,2}"), (own(major, &[]), "set up anew", "{2}")]
    {
        let mut copy = Db::empty(server, "postgres");
        copy.sql(&dump);
        copy.start();
        wait_for("a slot", || copy.sql("SELECT wakeline.discontinuity() IS NULL") == "t");
        copy.sql("INSERT INTO t VALUES (2)");
        copy.gap(&mut follower.clone(), cause);
        assert_eq!(copy.sql("SELECT array_agg(id ORDER BY id) FROM cdc.public_t_ct"), kept);
    }
    assert_eq!(brief(&db.read(&mut follower.clone())), ["Insert {id:1}"]);
}

fn only_a_consumer_that_saw_lost_commits_has_lost_its_history(major: u32) {
    let mut db =
        Db::on(own(major, &[]), "postgres", &format!("{TABLE}; CREATE TABLE u (id int PRIMARY KEY)"), &["t", "u"]);
    db.captured("");
    let [mut saw, mut snapshotted, mut other] =
        ["t", "t", "u"].map(|table| db.follow(Feed::Capture, &[table], Start::Now));
    // A copy of the files, slot and all, is what a restored disk image gives.
    db.stop();
    db.server.stop().unwrap();
    let (data, image) = (db.server.data(), db.server.data().with_extension("image"));
    wakeline_sandbox::run(std::process::Command::new("cp").arg("-a").args([&data, &image]), "").unwrap();
    db.server.start().unwrap();
    db.start();
    db.sql("INSERT INTO t VALUES (1)");
    assert_eq!([db.read(&mut saw).len(), db.read(&mut other).len(), db.snapshot("t").len()], [1, 0, 1]);
    snapshotted.bookmark = block_on(db.engine.cover(Feed::Capture, &snapshotted.bookmark)).unwrap();

    db.stop();
    db.server.crash().unwrap();
    std::fs::remove_dir_all(&data).and_then(|()| std::fs::rename(&image, &data)).unwrap();
    db.server.start().unwrap();
    // The new history uses the same LSNs, and passes them.
    db.sql("INSERT INTO u VALUES (7); CREATE TABLE filler AS SELECT generate_series(1, 20000)");
    db.start();
    db.gap(&mut saw, "no longer has the transaction");
    db.gap(&mut snapshotted, "before rows that were read");
    assert_eq!(brief(&db.read(&mut other)), ["Insert {id:7}"]);
}

fn a_crash_is_no_gap(major: u32) {
    let server: Arc<_> = own(major, &[]);
    let db = Db::on(server.clone(), "postgres", TABLE, &["t"]);
    let mut follower = db.follow(Feed::Capture, &["t"], Start::Earliest);
    for id in 1..=3 {
        // The slot on disk is now behind the change tables.
        db.sql(&format!("INSERT INTO t VALUES ({id})"));
        db.captured("");
        server.crash().and_then(|()| server.start()).unwrap();
    }
    assert_eq!(brief(&db.read(&mut follower)), ["Insert {id:1}", "Insert {id:2}", "Insert {id:3}"]);
}
