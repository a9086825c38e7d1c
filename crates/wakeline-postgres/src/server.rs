//! The engine as the rest of Wakeline sees it.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use async_trait::async_trait;
use futures::{StreamExt, stream};
use tokio_util::sync::CancellationToken;
use wakeline_core::{Database, Result, Server, health::Guarded};

use crate::{
    capture::{self, Tap},
    connection::{Connection, Host, Pool, Purpose, Settings},
    guard::Replicas,
    source::SnapshotMarks,
};

/// Reads a libpq URL or `key=value` string, with the `PG*` variables for what it leaves out.
pub fn open(url: &str) -> Result<Arc<dyn Server>> {
    let settings = Arc::new(Settings::parse(url, |name| std::env::var(name).ok())?);
    Ok(Arc::new(PgServer { settings, opened: Mutex::default() }))
}

pub struct PgServer {
    pub settings: Arc<Settings>,
    /// One for each name, so that readers find the capture that runs in this process.
    opened: Mutex<HashMap<String, Arc<PgDatabase>>>,
}

pub struct PgDatabase {
    pub pool: Arc<Pool>,
    pub tap: Arc<Tap>,
    pub snapshot_marks: SnapshotMarks,
}

impl PgServer {
    pub fn open_database(&self, name: &str) -> Arc<PgDatabase> {
        let new = || {
            let pool = Pool::new(self.settings.clone(), name);
            Arc::new(PgDatabase { pool, tap: Arc::default(), snapshot_marks: SnapshotMarks::default() })
        };
        self.opened.lock().unwrap().entry(name.to_owned()).or_insert_with(new).clone()
    }
}

#[async_trait]
impl Server for PgServer {
    fn label(&self) -> String {
        let hosts: Vec<_> = self.settings.hosts.iter().map(Host::to_string).collect();
        format!("postgres://{}/{}", hosts.join(","), self.settings.database.as_deref().unwrap_or_default())
    }

    fn default_database(&self) -> Option<String> {
        self.settings.database.clone()
    }

    async fn databases(&self) -> Result<Vec<String>> {
        let entrance = self.settings.database.as_deref().unwrap_or("postgres");
        let mut connection = self.open_database(entrance).pool.get().await?;
        let names: Vec<String> = connection.value(sql!("databases"), &[]).await?;
        let host = &connection.host;
        // One that cannot be opened may well be set up, so it stays in the list and fails by itself later.
        let is_set_up = async |name: String| {
            let query = "SELECT to_regnamespace('wakeline') IS NOT NULL AND to_regnamespace('cdc') IS NOT NULL";
            let check = async {
                Connection::open(&self.settings, host, &name, Purpose::Queries).await?.value(query, &[]).await
            };
            check.await.unwrap_or_else(|failure| !failure.is("28000")).then_some(name)
        };
        let checks: Vec<_> = names.into_iter().map(is_set_up).collect();
        Ok(stream::iter(checks).buffered(8).collect::<Vec<_>>().await.into_iter().flatten().collect())
    }

    fn database(&self, name: &str) -> Arc<dyn Database> {
        self.open_database(name)
    }

    fn guarded(&self) -> Option<Arc<dyn Guarded>> {
        Some(Arc::new(Replicas::new(self.settings.clone())))
    }
}

#[async_trait]
impl Database for PgDatabase {
    async fn run_jobs(&self, stop: CancellationToken) -> Result<()> {
        capture::run_jobs(&self.pool, &self.tap, stop).await
    }
}
