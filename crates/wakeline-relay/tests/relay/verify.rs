//! `verify`, on files.

use std::fs;

use rand::{SeedableRng, rngs::StdRng};
use serde_json::{Value, json};
use wakeline_core::Feed;

use crate::rig::{Rig, wait_for};

async fn verify(rig: &Rig) -> Value {
    serde_json::to_value(rig.pipeline().verify().await.unwrap()).unwrap()
}

#[tokio::test]
async fn names_the_keys_that_differ_and_not_those_on_their_way() {
    let rig = Rig::new(&["orders"], 50, json!({}));
    rig.catch_up().await;
    rig.db.truncate("orders");
    (1..=30).for_each(|id| rig.db.put("orders", id, "new"));
    rig.db.commit(None, &[("orders", 30, None)]);
    rig.catch_up().await;
    assert_eq!(verify(&rig).await[0]["differing"], 0);

    {
        let mut state = rig.db.state();
        let rows = state.rows.get_mut("orders").unwrap();
        rows.extend([(3, "edited".into()), (99, "unseen".into())]);
        rows.remove(&12);
    }
    rig.db.put("orders", 4, "paid");
    let expected = json!([{
        "table": { "schema": "public", "table": "orders" },
        "rows": 29, "differing": 3, "pending": 1, "unverified": null,
        "keys": [
            { "key": { "id": 3 }, "fault": "different" },
            { "key": { "id": 12 }, "fault": "extra" },
            { "key": { "id": 99 }, "fault": "missing" },
        ],
    }]);
    assert_eq!(verify(&rig).await, expected);

    rig.db.truncate("orders");
    assert!(verify(&rig).await[0]["unverified"].as_str().unwrap().contains("was emptied"));
}

#[tokio::test(flavor = "multi_thread")]
async fn finds_no_false_difference_under_writes_rotation_and_hashing() {
    let shape = json!({ "public.orders": { "hash": ["id"], "mask": ["status"] } });
    let settings =
        json!({ "rotate_size": "20 kB", "compression": "gzip", "hash_key": "0123456789abcdef", "table": shape });
    let rig = Rig::new(&["orders"], 100, settings);
    rig.db.create("customers", Feed::Track, 100);
    rig.once().await.unwrap();
    let (running, db) = (rig.follow(), rig.db.clone());
    let writer = tokio::spawn(async move {
        let mut rng = StdRng::seed_from_u64(5);
        for _ in 0..300 {
            db.commit_random(&["orders", "customers"], 120, &mut rng);
            tokio::time::sleep(std::time::Duration::from_millis(2)).await;
        }
    });
    wait_for("the writes", async || {
        for table in verify(&rig).await.as_array().unwrap() {
            assert!(table["differing"] == 0 && table["unverified"].is_null(), "{table}");
        }
        writer.is_finished()
    })
    .await;
    running.stop().await;
}

#[tokio::test]
async fn refuses_what_it_cannot_compare() {
    for (settings, cause) in [
        (json!({ "sink": "stdout:" }), "cannot be read back"),
        (json!({ "operations": ["insert"] }), "leaves some changes out"),
        (json!({}), "has not run yet"),
    ] {
        assert!(Rig::new(&["orders"], 1, settings).pipeline().verify().await.unwrap_err().message.contains(cause));
    }
    let rig = Rig::new(&["orders"], 1, json!({}));
    rig.catch_up().await;
    fs::write(rig.path("out.jsonl"), "my notes\n").unwrap();
    assert!(rig.pipeline().verify().await.unwrap_err().message.contains("no event"));
}
