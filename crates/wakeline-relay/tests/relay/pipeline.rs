//! Running, stopping and registering.

use std::fs;

use serde_json::json;
use wakeline_core::{ErrorKind, Feed, Position};
use wakeline_relay::PipelineState;

use crate::{
    memory::name,
    rig::{Rig, assert_complete, wait_for},
};

#[tokio::test]
async fn delivers_a_snapshot_and_then_changes_in_commit_order() {
    let rig = Rig::new(&["items", "orders"], 1, json!({}));
    assert_eq!(rig.pipeline().status().await.unwrap().state, PipelineState::New);
    let mut snapshot = rig.catch_up().await;
    snapshot.sort();
    assert_eq!(snapshot, ["r items 1", "r orders 1"]);

    rig.db.commit(None, &[("orders", 2, Some("new")), ("items", 1, None), ("orders", 1, Some("paid"))]);
    assert_eq!(rig.catch_up().await, ["c orders 2", "d items 1", "u orders 1"]);
    assert_eq!(rig.catch_up().await, [""; 0]);
    let status = rig.pipeline().status().await.unwrap();
    assert_eq!((status.state, status.events, status.running), (PipelineState::Streaming, 5, false));
    assert_eq!(status.positions[&Feed::Capture], Position::Wal(1));
}

#[tokio::test]
async fn without_a_snapshot_starts_from_now() {
    let rig = Rig::new(&["orders"], 5, json!({ "snapshot": false }));
    rig.db.put("orders", 1, "early");
    assert_eq!(rig.catch_up().await, [""; 0]);
    rig.db.put("orders", 2, "late");
    assert_eq!(rig.catch_up().await, ["u orders 2"]);
}

#[tokio::test]
async fn once_ends_while_writes_go_on() {
    let rig = Rig::new(&["orders"], 0, json!({ "batch_size": 1 }));
    rig.catch_up().await;
    (1..=20).for_each(|id| rig.db.put("orders", id, "new"));
    let db = rig.db.clone();
    rig.db.before_each_call(move || (0..2).for_each(|_| db.put("orders", 1, "busy")));
    assert!(rig.catch_up().await.contains(&"c orders 20".to_owned()));
}

#[tokio::test]
async fn a_stopped_snapshot_resumes_without_reading_a_chunk_again() {
    let rig = Rig::new(&["orders"], 1990, json!({}));
    let running = rig.follow();
    rig.wait_for_events(1).await;
    let stopped = running.stop().await;
    assert_eq!(stopped.events, rig.events().len() as u64);
    rig.catch_up().await;
    assert_eq!(rig.db.state().chunks_read, 100);
    assert_complete(&rig.events(), &rig.db, true);
}

#[tokio::test]
async fn a_tracking_version_larger_than_a_batch_arrives_whole() {
    let rig = Rig::new(&[], 0, json!({ "batch_size": 500 }));
    rig.db.create("customers", Feed::Track, 0);
    rig.catch_up().await;
    rig.db.commit(None, &(1..=600).map(|id| ("customers", id, Some("new"))).collect::<Vec<_>>());
    assert_eq!(rig.catch_up().await.len(), 600);
}

#[tokio::test]
async fn registers_before_the_first_chunk_under_a_name_of_its_own() {
    let rig = Rig::new(&["orders"], 5, json!({}));
    rig.db.state().chunk_budget = Some(0);
    let running = rig.follow();
    wait_for("the registration", async || !rig.db.state().registrations.is_empty()).await;
    rig.db.state().chunk_budget = None;
    rig.db.put("orders", 1, "paid");
    wait_for("the position", async || rig.db.state().registrations.last().unwrap().position == Position::Wal(1)).await;
    running.stop().await;
    let (status, consumer) = (rig.pipeline().status().await.unwrap(), rig.db.state().registrations[0].clone());
    assert_eq!((status.consumer, consumer.tables), (Some(consumer.name.clone()), vec![name("orders")]));
    assert!(!status.unprotected);

    let other = Rig::new(&["orders"], 5, json!({}));
    other.db.state().is_read_only = true;
    other.catch_up().await;
    assert_ne!(other.db.state().registrations[0].name, consumer.name);
    assert!(other.pipeline().status().await.unwrap().unprotected);
}

#[tokio::test]
async fn an_idle_pipeline_neither_writes_nor_registers() {
    let rig = Rig::new(&["orders"], 5, json!({ "tables": ["public.orders"] }));
    rig.db.create("other", Feed::Capture, 0);
    rig.catch_up().await;
    let running = rig.follow();
    wait_for("the start", async || rig.db.state().registrations.len() == 2).await;
    let checkpoint = fs::read(rig.path(".wakeline/out.json")).unwrap();
    for id in 0..30 {
        rig.db.put("other", id, "new");
        tokio::time::sleep(crate::rig::quick().poll).await;
    }
    assert_eq!(fs::read(rig.path(".wakeline/out.json")).unwrap(), checkpoint);
    assert_eq!(rig.db.state().registrations.len(), 2);
    running.stop().await;
}

#[tokio::test]
async fn a_source_outage_is_reported_and_ridden_out_but_ends_a_single_run() {
    let rig = Rig::new(&["orders"], 1, json!({}));
    rig.db.state().is_down = true;
    let error = rig.once().await.unwrap_err();
    assert_eq!((error.kind, &*error.message), (ErrorKind::Failed, "pipeline out: the connection was lost"));
    assert_eq!(rig.pipeline().status().await.unwrap().state, PipelineState::Failing);

    let running = rig.follow();
    rig.db.state().is_down = false;
    wait_for("the recovery", async || rig.pipeline().status().await.unwrap().state == PipelineState::Streaming).await;
    running.stop().await;
    assert!(rig.is_replica("orders"));
}

#[tokio::test]
async fn context_reaches_events_and_can_be_skipped() {
    let rig = Rig::new(&["orders"], 0, json!({ "skip_contexts": ["sync"] }));
    rig.catch_up().await;
    rig.db.commit(Some("sync"), &[("orders", 1, Some("new"))]);
    rig.db.commit(Some("ticket \"7\""), &[("orders", 1, Some("paid"))]);
    assert_eq!(rig.catch_up().await, ["u orders 1"]);
    let event = &rig.events()[0];
    assert_eq!((&event["source"]["context"], &event["changed"]), (&json!("ticket \"7\""), &json!(["status"])));
}

#[tokio::test]
async fn bad_settings_are_refused_with_the_cause() {
    for (settings, cause) in [
        (json!({ "sink": "ftp://user:s3cret@host/x" }), "no sink for ftp://host"),
        (json!({ "sink": "file:" }), "no sink for file:"),
        (json!({ "checkpoint": "here" }), "checkpoints cannot be kept"),
        (json!({ "mirror": {} }), "`mirror` does not apply to file:out.jsonl"),
        (json!({ "tables": [] }), "`tables` is empty"),
        (json!({ "tables": ["public.ordres"] }), "public.ordres, which is neither captured nor tracked"),
        (json!({ "tables": ["sales.*"] }), "no table that it selects"),
        (json!({ "batch_size": 0 }), "nonzero"),
    ] {
        let rig = Rig::new(&["orders"], 1, settings);
        let error = rig.once().await.unwrap_err();
        assert!(error.kind == ErrorKind::Usage && error.message.contains(cause), "{error}");
    }
}

#[tokio::test]
async fn under_a_low_rate_a_snapshot_is_checkpointed_every_few_rows() {
    let rig = Rig::new(&["orders"], 100, json!({ "max_rate": 2 }));
    let running = rig.follow();
    let durable = async || rig.pipeline().status().await.unwrap().events;
    wait_for("a checkpoint", async || durable().await > 0).await;
    running.crash().await;
    assert!(durable().await < 20, "no checkpoint came before the end of a whole chunk");
}
