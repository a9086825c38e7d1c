//! Change Tracking.

use std::thread;

use serde_json::json;

use super::{CAPTURE, TRACK, churn, create_table, insert};
use crate::support::*;

scenarios!(
    tracked_events_carry_the_current_row,
    a_version_larger_than_a_batch_arrives_whole,
    both_feeds_follow_one_table_under_load,
    a_context_reaches_events_and_can_be_skipped,
    a_truncation_empties_the_table_downstream,
    tracking_that_was_off_for_a_while_is_a_gap,
);

fn tracked_events_carry_the_current_row(db: &Database) {
    create_table(db, "items", 3);
    let wakeline = Wakeline::started(db, &format!("{TRACK}\ntable.'$schema.items'.track_columns_updated = true"), "");
    db.sql("UPDATE items SET qty = 1 WHERE id = 1");
    db.sql("UPDATE items SET qty = 2 WHERE id = 1");
    db.sql("DELETE FROM items WHERE id = 2");
    db.sql(&insert("items", 4..=4));
    wakeline.ok("run --once --only capture");
    wakeline.ok("run --once");

    let events = wakeline.events();
    assert_eq!(story(&events), "r1 r2 r3 u1 d2 c4");
    assert_eq!((&events[3]["before"], &events[3]["after"]), (&json!(null), &json!({"id": 1, "name": "1", "qty": 2})));
    assert_eq!(events[3]["changed"], json!(["qty"]));
    assert_eq!(events[4]["before"], json!({"id": 2}));

    let table = format!("{}.items", db.schema());
    assert_eq!(story(&parse_lines(&wakeline.ok(&format!("changes {table} --json")))), "u1 d2 c4");
    assert_eq!(story(&parse_lines(&wakeline.ok(&format!("changes {table} --json --key id=2")))), "d2");
    assert_eq!(wakeline.json("status")["databases"][0]["tables"][0]["feed"], "track");
    wakeline.ok(&format!("disable {table} --yes"));
    assert_eq!(wakeline.json("status")["databases"][0]["tables"], json!([]));
}

fn a_version_larger_than_a_batch_arrives_whole(db: &Database) {
    create_table(db, "items", 0);
    let wakeline = Wakeline::started(db, TRACK, "batch_size = 500\nmax_rate = 500");
    db.sql(&insert("items", 1..=600));
    // The rate limit leaves time to be killed between the two batches.
    wakeline.start("run").until("the first batch", |_| !wakeline.events().is_empty());
    wakeline.configure(db, TRACK, "batch_size = 500");
    wakeline.ok("run --once");
    assert_eq!(wakeline.events().len(), 600);
    assert_replays(&wakeline.events(), db, "items");
}

fn both_feeds_follow_one_table_under_load(db: &Database) {
    create_table(db, "items", 60);
    let second = "[pipeline.keys]\nsource = 'app'\nsink = 'file:keys.jsonl'\nfrom = 'track'\nbatch_size = 3";
    let wakeline = Wakeline::new(db, &format!("{CAPTURE}\n{TRACK}"), second);
    wakeline.ok("apply --yes");
    thread::scope(|scope| {
        let writer = Writer::start(scope, db, churn("items"));
        for _ in 0..2 {
            let (mut run, before) = (wakeline.start("run"), wakeline.events_in("keys.jsonl").len());
            run.until("more events", |_| wakeline.events_in("keys.jsonl").len() > before);
            writer.wait_a_round();
        }
    });
    wakeline.ok("run --once");
    db.sql("UPDATE items SET qty = -1 WHERE id = 1");
    wakeline.ok("run --once");
    for (file, has_before) in [("out.jsonl", true), ("keys.jsonl", false)] {
        let events = wakeline.events_in(file);
        assert_replays(&events, db, "items");
        assert_eq!(events.last().unwrap()["before"].is_object(), has_before);
    }
}

fn a_context_reaches_events_and_can_be_skipped(db: &Database) {
    create_table(db, "items", 3);
    let wakeline = Wakeline::started(db, TRACK, "snapshot = false\nskip_contexts = ['sync']");
    db.tagged("support desk", "UPDATE items SET qty = 1 WHERE id = 1");
    db.tagged("sync", "UPDATE items SET qty = 1 WHERE id = 2");
    db.sql("UPDATE items SET qty = 1 WHERE id = 3");
    wakeline.ok("run --once");

    let events = wakeline.events();
    assert_eq!(story(&events), "u1 u3");
    assert_eq!(
        [&events[0]["source"]["context"], &events[1]["source"]["context"]],
        [&json!("support desk"), &json!(null)]
    );
    assert_says!(wakeline.ok(&format!("changes {}.items --key id=2", db.schema())), "context: \"sync\"");
}

fn a_truncation_empties_the_table_downstream(db: &Database) {
    create_table(db, "items", 2);
    let wakeline = Wakeline::started(db, TRACK, "");
    db.sql("TRUNCATE TABLE items");
    db.sql(&insert("items", 3..=3));
    wakeline.ok("run --once");
    assert!(story(&wakeline.events()).starts_with("r1 r2 t "), "{}", story(&wakeline.events()));
    assert_replays(&wakeline.events(), db, "items");
}

fn tracking_that_was_off_for_a_while_is_a_gap(db: &Database) {
    create_table(db, "items", 1);
    let wakeline = Wakeline::started(db, TRACK, "");
    wakeline.ok(&format!("disable {}.items --yes", db.schema()));
    db.sql(&insert("items", 2..=2));
    wakeline.ok("apply --yes");
    assert_says!(wakeline.exits(3, "run --once"), "gap", "wakeline resync out");
    wakeline.ok("resync out");
    wakeline.ok("run --once");
    assert_eq!(story(&wakeline.events()), "r1 t r1 r2");
}
