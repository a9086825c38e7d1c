//! The PostgreSQL mirror under the suite that every sink passes.

use std::{path::Path, time::Duration};

use async_trait::async_trait;
use serde_json::{Value, json};
use wakeline_core::Position;
use wakeline_relay::{Moment, Timing};
use wakeline_sandbox::Postgres;

use crate::{
    memory::KEYLESS,
    rig::Rig,
    suite::{self, Subject, proxy::Proxy},
};

struct Mirror {
    server: Postgres,
    proxy: Proxy,
}

impl Mirror {
    async fn start() -> Self {
        let server = Postgres::new(18).unwrap();
        Self { proxy: Proxy::to(server.port()).await, server }
    }
}

#[async_trait]
impl Subject for Mirror {
    fn settings(&self) -> Value {
        json!({ "sink": self.server.url().replace(&self.server.port().to_string(), &self.proxy.port.to_string()) })
    }

    /// The rows, as a snapshot of them would be.
    async fn delivered(&self, _: &Path) -> Vec<Value> {
        let mut events = Vec::new();
        for table in ["orders", "customers"] {
            for row in self.server.sql(&format!("SELECT to_json(t) FROM {table} t")).unwrap_or_default().lines() {
                let (row, source) =
                    (serde_json::from_str::<Value>(row).unwrap(), json!({ "table": table, "generation": 0 }));
                events.push(
                    json!({ "id": format!("{table} {}", row["id"]), "key": row, "after": row, "source": source }),
                );
            }
        }
        events
    }

    fn is_exactly_once(&self) -> bool {
        true
    }

    fn keeps_history(&self) -> bool {
        false
    }
}

#[tokio::test]
async fn survives_kills() {
    suite::survives_kills(&Mirror::start().await, 10).await;
}

#[tokio::test]
async fn survives_a_paused_leader() {
    suite::survives_a_paused_leader(&Mirror::start().await).await;
}

#[tokio::test]
async fn survives_outages() {
    let mirror = Mirror::start().await;
    suite::survives_outages(&mirror, |is_down| mirror.proxy.set_down(is_down), true).await;
}

#[tokio::test]
async fn a_table_with_no_key_ends_equal_after_changes_that_its_copy_already_showed() {
    let server = Postgres::new(18).unwrap();
    let rig = Rig::new(&[KEYLESS], 2, json!({ "sink": server.url() }));
    let ids = || server.sql(&format!("SELECT string_agg(id::text, ' ' ORDER BY id) FROM {KEYLESS}")).unwrap();
    let run = async |idle| {
        let pipeline = rig.pipeline().with_timing(Timing { idle, ..crate::rig::quick() });
        assert!(pipeline.run(wakeline_relay::Mode::Once, Default::default()).await.unwrap().caught_up);
    };
    // The commits of this source are from 1970, so no table has been quiet for this long.
    let century = Duration::from_secs(100 * 365 * 86_400);
    run(century).await;
    rig.db.put(KEYLESS, 3, "new");
    run(century).await;
    assert_eq!((ids().trim(), rig.db.state().chunks_read), ("1 2 3", 1));

    rig.db.put(KEYLESS, 4, "new");
    rig.pipeline().resync(None).await.unwrap();
    run(century).await;
    assert_eq!(ids().trim(), "1 2 3 4");

    rig.pipeline().rewind(Moment::Position(Position::Wal(1)), false).await.unwrap();
    run(century).await;
    assert!(rig.pipeline().status().await.unwrap().problem.unwrap().contains("has no key"));
    run(Duration::from_secs(60)).await;
    assert_eq!(ids().trim(), "1 2 3 4");
    assert_eq!(rig.pipeline().status().await.unwrap().problem, None);
}
