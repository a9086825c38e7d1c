//! Gaps, resyncs and generations.

use serde_json::json;
use wakeline_core::ErrorKind;
use wakeline_relay::PipelineState;

use crate::{
    memory::name,
    rig::{Rig, assert_complete, brief, wait_for},
};

/// A pipeline of `items` and `orders`, of which cleanup has removed an unread change.
async fn purged(settings: serde_json::Value) -> Rig {
    let rig = Rig::new(&["items", "orders"], 1, settings);
    rig.catch_up().await;
    rig.db.put("orders", 1, "lost");
    rig.db.purge("orders");
    rig.db.put("items", 2, "new");
    rig
}

#[tokio::test]
async fn a_gap_stops_the_pipeline_until_it_is_resynced() {
    let rig = purged(json!({})).await;
    for _ in 0..2 {
        let error = rig.once().await.unwrap_err();
        assert!(matches!(error.kind, ErrorKind::Gap(_)));
        assert_eq!(error.message, "pipeline out: gap in public.orders: cleanup removed unread changes");
        assert!(error.fix.unwrap().contains("wakeline resync out"));
        assert_eq!(rig.pipeline().status().await.unwrap().state, PipelineState::Gap);
    }
    assert_eq!(rig.pipeline().resync(Some("public.orders")).await.unwrap(), [name("orders")]);
    assert_eq!(rig.pipeline().status().await.unwrap().state, PipelineState::Snapshotting);
    assert_eq!(rig.catch_up().await, ["t orders gap", "c items 2", "r orders 1"]);
    assert_eq!(rig.pipeline().status().await.unwrap().state, PipelineState::Streaming);
}

#[tokio::test]
async fn a_resync_also_accepts_a_gap_that_no_run_has_met() {
    let rig = purged(json!({})).await;
    rig.pipeline().resync(None).await.unwrap();
    assert_eq!(rig.catch_up().await[..3], ["t items resync", "t orders gap", "c items 2"]);
    assert!(rig.is_replica("items") && rig.is_replica("orders"));
}

#[tokio::test]
async fn a_resync_of_one_table_does_not_accept_the_gap_of_another() {
    let rig = purged(json!({})).await;
    rig.pipeline().resync(Some("public.items")).await.unwrap();
    assert!(rig.once().await.unwrap_err().gap().is_some());
    assert!(rig.pipeline().resync(Some("public.nothing")).await.unwrap_err().message.contains("has no table"));
}

#[tokio::test]
async fn on_gap_resync_takes_only_the_tables_that_lost_changes() {
    let rig = purged(json!({ "on_gap": "resync" })).await;
    assert_eq!(rig.catch_up().await, ["t orders gap", "c items 2", "r orders 1"]);
    let events = rig.events();
    assert_eq!(events[2]["lost"], json!({ "after": "0/0", "until": "0/2", "cause": "cleanup removed unread changes" }));
    assert_eq!(events[2..].iter().map(|event| &event["source"]["generation"]).collect::<Vec<_>>(), [1, 0, 1]);
}

#[tokio::test]
async fn a_failover_that_loses_what_was_sent_is_a_gap() {
    let rig = Rig::new(&["items", "orders"], 1, json!({}));
    let running = rig.follow();
    wait_for("the snapshot", async || rig.pipeline().status().await.unwrap().events == 2).await;
    rig.db.put("orders", 1, "phantom");
    rig.wait_for_events(3).await;
    rig.db.state().is_down = true;
    wait_for("the outage", async || rig.pipeline().status().await.unwrap().state == PipelineState::Failing).await;
    rig.db.lose_last_commit();
    rig.db.put("orders", 2, "new");
    rig.db.state().is_down = false;
    assert!(running.task.await.unwrap().unwrap_err().gap().unwrap().tables.is_empty());

    assert!(rig.pipeline().resync(Some("public.orders")).await.unwrap_err().message.contains("all its tables"));
    rig.pipeline().resync(None).await.unwrap();
    assert_eq!(rig.catch_up().await[..2], ["t items gap", "t orders gap"]);
    assert!(rig.is_replica("orders"));
}

#[tokio::test]
async fn losing_what_only_a_snapshot_saw_is_a_gap() {
    let rig = Rig::new(&["orders"], 1, json!({}));
    rig.db.state().chunk_budget = Some(0);
    let running = rig.follow();
    wait_for("the chunk", async || rig.db.state().chunks_asked > 0).await;
    rig.db.put("orders", 1, "phantom");
    tokio::join!(biased; running.stop(), async { rig.db.state().chunk_budget = None });
    assert_eq!(rig.events().iter().map(brief).collect::<Vec<_>>(), ["r orders 1"]);
    rig.db.lose_last_commit();
    assert!(rig.once().await.unwrap_err().gap().is_some());
}

#[tokio::test]
async fn a_resync_reaches_a_running_pipeline_and_skips_no_change() {
    let rig = Rig::new(&["orders"], 2, json!({}));
    let running = rig.follow();
    rig.wait_for_events(2).await;
    rig.pipeline().resync(None).await.unwrap();
    rig.wait_for_events(5).await;
    running.stop().await;
    assert_eq!(
        rig.events()[2..].iter().map(brief).collect::<Vec<_>>(),
        ["t orders resync", "r orders 1", "r orders 2"]
    );

    rig.db.put("orders", 1, "paid");
    rig.pipeline().resync(None).await.unwrap();
    assert_eq!(rig.catch_up().await, ["t orders resync", "u orders 1", "r orders 1", "r orders 2"]);
    assert_eq!(rig.catch_up().await, [""; 0]);
    assert_complete(&rig.events(), &rig.db, true);
}

#[tokio::test]
async fn truncates_and_rewrites_raise_the_generation() {
    let rig = Rig::new(&["orders"], 1, json!({}));
    rig.catch_up().await;
    rig.db.put("orders", 2, "new");
    rig.db.truncate("orders");
    rig.db.put("orders", 3, "new");
    rig.db.rewrite("orders", "NEW");
    assert_eq!(
        rig.catch_up().await,
        ["c orders 2", "t orders truncate", "c orders 3", "t orders resync", "r orders 3"]
    );
    assert_eq!(rig.events().iter().map(|event| &event["source"]["generation"]).collect::<Vec<_>>(), [0, 0, 1, 1, 2, 2]);
}

#[tokio::test]
async fn a_resync_after_a_crash_passes_every_generation_that_was_sent() {
    let rig = Rig::new(&["orders"], 1, json!({}));
    rig.catch_up().await;
    let running = rig.follow();
    (0..3).for_each(|_| rig.db.truncate("orders"));
    rig.wait_for_events(4).await;
    running.crash().await;
    rig.pipeline().resync(None).await.unwrap();
    wait_for("the next run", async || rig.once().await.unwrap().caught_up).await;
    let events = rig.events();
    assert_eq!(events.iter().find(|event| event["reason"] == "resync").unwrap()["source"]["generation"], 4);
}
