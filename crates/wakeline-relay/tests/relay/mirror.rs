//! The PostgreSQL mirror under the suite that every sink passes.

use std::path::Path;

use async_trait::async_trait;
use serde_json::{Value, json};
use wakeline_sandbox::Postgres;

use crate::suite::{self, Subject, proxy::Proxy};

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
