//! Real PostgreSQL pairs that crash, are promoted, are rewound and fail back.

use std::{process::Stdio, time::Instant};

use wakeline_sandbox::Postgres;

use super::{actions, findings};
use crate::support::{Wakeline, assert_unique_ids, parse_lines, replay, story, wait_for};

const READY: &str = "ok failover: ready: its slot loses nothing";
const SLOTS: &str = "SELECT string_agg(regexp_replace(slot_name, '_\\d+', ''), ' ' ORDER BY slot_name) \
                     FROM pg_replication_slots WHERE slot_type = 'logical'";

fn pair(major: u32) -> (Postgres, Postgres) {
    let primary = Postgres::new(major).unwrap();
    primary.sql("CREATE TABLE orders (id bigserial PRIMARY KEY, version int NOT NULL DEFAULT 0, note text)").unwrap();
    let standby = primary.standby().unwrap();
    (primary, standby)
}

fn configure(wakeline: &Wakeline, hosts: &[&Postgres], pipeline: &str) {
    let hosts: Vec<_> = hosts.iter().map(|host| format!("127.0.0.1:{}", host.port())).collect();
    let source = format!("url = 'postgres://postgres@{}/app'\ncapture = ['public.orders']", hosts.join(","));
    let pipeline = format!("[pipeline.{pipeline}]\nsource = 'app'\nsink = 'file:out.jsonl'");
    wakeline.write("wakeline.toml", format!("[source.app]\n{source}\n{pipeline}\n[guard]\ninterval = '500ms'"));
}

fn started(hosts: &[&Postgres], pipeline: &str) -> Wakeline {
    let wakeline = Wakeline::empty();
    configure(&wakeline, hosts, pipeline);
    wakeline.ok("apply --yes");
    wakeline.ok("run --once");
    wakeline
}

fn is_ready(wakeline: &Wakeline) -> bool {
    findings(wakeline, "").iter().any(|finding| finding == READY)
}

fn require_standby(primary: &Postgres, name: &str) {
    primary.sql(&format!("ALTER SYSTEM SET synchronous_standby_names = '{name}'; SELECT pg_reload_conf()")).unwrap();
    let query = "SELECT count(*) FROM pg_stat_replication WHERE sync_state = 'sync'";
    wait_for("the setting to hold", || primary.sql(query).unwrap() == if name.is_empty() { "0" } else { "1" });
}

/// Each row is inserted and then updated once, so the file must hold exactly those two events for it.
fn loses_and_repeats_nothing(major: u32) {
    let (mut primary, mut standby) = pair(major);
    let wakeline = started(&[&primary, &standby], "out");
    wakeline.write(
        "load.sql",
        "INSERT INTO orders (note) VALUES ('load') RETURNING id \\gset\nUPDATE orders SET version = 1 WHERE id = :id;",
    );
    let mut run = wakeline.start("run");
    for round in 0..4 {
        require_standby(&primary, &standby.name());
        let mut pgbench = primary.client("pgbench");
        pgbench.args(["-n", "-c", "3", "-R", "300", "-T", "300", "-f"]).arg(wakeline.path("load.sql"));
        let mut load = pgbench.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let lines = || wakeline.read("out.jsonl").lines().count();
        let before = lines();
        run.until("load, and a standby that is ready", |_| lines() > before + 500 && is_ready(&wakeline));

        primary.crash().unwrap();
        load.wait().unwrap();
        standby.promote().unwrap();
        let promoted = Instant::now();
        require_standby(&standby, "");
        standby.sql(&format!("INSERT INTO orders (note) VALUES ('after round {round}')")).unwrap();
        run.until("changes to flow again", |_| wakeline.read("out.jsonl").contains(&format!("after round {round}")));
        println!("PostgreSQL {major}: changes flowed {:.2?} after the promotion", promoted.elapsed());

        primary.rewind(&standby).unwrap();
        (primary, standby) = (standby, primary);
    }
    run.stop("TERM");

    let (events, rows) = (wakeline.events(), parse_lines(&primary.sql("SELECT to_jsonb(o) FROM orders o").unwrap()));
    assert_unique_ids(&events);
    let replayed = replay(&events);
    assert!(rows.iter().all(|row| replayed.get(&format!("{{\"id\":{}}}", row["id"])) == Some(row)));
    assert_eq!(events.len() as u64, rows.iter().map(|row| 1 + row["version"].as_u64().unwrap()).sum::<u64>());
    let journal = super::journal(&wakeline, "");
    let count = |action: &str| journal.iter().filter(|it| it["action"] == action && it["outcome"] == "done").count();
    assert!(count("create_slot") >= 4 && count("resume_capture") == 4 && count("record_gap") == 0, "{journal:#?}");
}

#[test]
fn synchronous_rounds_on_16_deliver_each_change_once() {
    loses_and_repeats_nothing(16);
}

#[test]
fn synchronous_rounds_on_18_deliver_each_change_once() {
    loses_and_repeats_nothing(18);
}

fn only_the_consumer_that_saw_lost_changes_gets_a_gap(major: u32) {
    let (primary, standby) = pair(major);
    let (fast, slow) = (started(&[&primary, &standby], "fast"), started(&[&primary, &standby], "slow"));
    let insert = |server: &Postgres, id| server.sql(&format!("INSERT INTO orders (id) VALUES ({id})")).unwrap();
    insert(&primary, 1);
    wait_for("a standby that is ready", || slow.ok("run --once").is_empty() && is_ready(&slow));
    // The standby gets this change, but not the change row that capture makes of it.
    insert(&primary, 2);
    standby.catch_up(&primary).unwrap();
    standby.stop().unwrap();
    insert(&primary, 3);
    fast.ok("run --once");
    assert_eq!(story(&fast.events()), "c1 c2 c3");

    primary.crash().unwrap();
    standby.start().unwrap();
    standby.promote().unwrap();
    insert(&standby, 4);
    slow.ok("run --once");
    assert_eq!(story(&slow.events()), "c1 c2 c4");
    assert_says!(fast.exits(3, "run --once"), "gap");
    assert_eq!(story(&fast.events()), "c1 c2 c3");
}

#[test]
fn a_lagging_standby_on_16_gives_a_gap_only_to_whoever_saw_lost_changes() {
    only_the_consumer_that_saw_lost_changes_gets_a_gap(16);
}

#[test]
fn a_lagging_standby_on_18_gives_a_gap_only_to_whoever_saw_lost_changes() {
    only_the_consumer_that_saw_lost_changes_gets_a_gap(18);
}

/// A planned switchover needs no rewind, so the old primary comes back with its slot.
fn switch_over(old: &Postgres, new: &Postgres) {
    old.stop().unwrap();
    new.promote().unwrap();
    new.sql(&format!("SELECT pg_create_physical_replication_slot('{}', true)", old.name())).unwrap();
    old.follow(new).unwrap();
    old.catch_up(new).unwrap();
    assert_eq!(old.sql(SLOTS).unwrap(), "wakeline");
}

#[test]
fn where_no_slot_survives_there_is_a_gap_and_the_old_slot_is_dropped() {
    let (old, new) = pair(14);
    let wakeline = started(&[&old, &new], "out");
    assert_says!(findings(&wakeline, "").join("\n"), "warning failover: not ready: before PostgreSQL 16");
    switch_over(&old, &new);
    new.sql("INSERT INTO orders DEFAULT VALUES").unwrap();

    assert_says!(wakeline.exits(3, "run --once"), "gap");
    assert_eq!(old.sql(SLOTS).unwrap(), "");
    assert_says!(findings(&wakeline, "").join("\n"), "critical gap: changes were lost: replication slot");
    assert_says!(actions(&wakeline, "").join(" "), "record_gap", "drop_slot");
}

#[test]
fn the_old_primarys_slot_moves_on_and_disable_drops_every_slot() {
    let (old, new) = pair(16);
    let wakeline = started(&[&old, &new], "out");
    let mut run = wakeline.start("run");
    run.until("a standby that is ready, though the database is idle", |_| is_ready(&wakeline));
    switch_over(&old, &new);
    let written = new.sql("INSERT INTO orders DEFAULT VALUES; SELECT pg_current_wal_lsn()").unwrap();
    let has_moved =
        format!("SELECT confirmed_flush_lsn >= '{written}' FROM pg_replication_slots WHERE slot_type = 'logical'");
    run.until("the old slot to move", |_| old.sql(&has_moved).unwrap() == "t" && story(&wakeline.events()) == "c1");
    run.stop("TERM");

    wakeline.ok("disable --force --yes");
    assert_eq!((old.sql(SLOTS).unwrap(), new.sql(SLOTS).unwrap()), Default::default());
}

#[test]
fn a_standby_that_cannot_keep_a_slot_is_reported_with_the_fix() {
    let (primary, standby) = pair(18);
    standby.sql("ALTER SYSTEM SET hot_standby_feedback = off; SELECT pg_reload_conf()").unwrap();
    let wakeline = started(&[&primary, &standby], "out");
    assert_says!(
        wakeline.exits(2, "doctor"),
        "hot_standby_feedback is off",
        "ALTER SYSTEM SET hot_standby_feedback = on"
    );
    assert_eq!(standby.sql(SLOTS).unwrap(), "");
}

#[test]
fn a_standby_that_cannot_be_reached_gets_a_failover_slot() {
    let (primary, standby) = pair(18);
    standby.sql("ALTER SYSTEM SET sync_replication_slots = on; SELECT pg_reload_conf()").unwrap();
    let wakeline = started(&[&primary], "out");
    let mut run = wakeline.start("run");
    let synced = "SELECT count(*) FROM pg_replication_slots \
                  WHERE synced AND NOT temporary AND confirmed_flush_lsn <= wakeline.stored_position()";
    run.until("the server to copy the slot", |_| {
        primary.sql("INSERT INTO orders DEFAULT VALUES; SELECT pg_log_standby_snapshot()").unwrap();
        standby.sql(synced).is_ok_and(|count| count == "1")
    });
    run.stop("TERM");
    primary.sql("INSERT INTO orders DEFAULT VALUES").unwrap();
    standby.catch_up(&primary).unwrap();
    primary.crash().unwrap();
    standby.promote().unwrap();

    configure(&wakeline, &[&standby], "out");
    let rows =
        standby.sql("INSERT INTO orders DEFAULT VALUES; SELECT string_agg('c' || id, ' ' ORDER BY id) FROM orders");
    wakeline.ok("run --once");
    assert_eq!(story(&wakeline.events()), rows.unwrap());
    assert_eq!(standby.sql(SLOTS).unwrap(), "wakeline");
}
