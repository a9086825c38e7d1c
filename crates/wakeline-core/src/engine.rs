//! The way in to an engine.

use std::sync::Arc;

use async_trait::async_trait;
use tokio_util::sync::CancellationToken;

use crate::{Admin, Result, Source, health::Guarded};

/// The replicas that one URL names. Each engine's `open(url)` makes one without connecting.
#[async_trait]
pub trait Server: Send + Sync {
    /// The hosts and database, with no secret.
    fn label(&self) -> String;

    /// The database that the URL names. `None` means the whole server.
    fn default_database(&self) -> Option<String>;

    /// The databases that have either feed set up.
    async fn databases(&self) -> Result<Vec<String>>;

    /// Connections are made when first needed, and again after a failure.
    fn database(&self, name: &str) -> Arc<dyn Database>;

    /// What the guard works through.
    fn guarded(&self) -> Option<Arc<dyn Guarded>> {
        None
    }
}

#[async_trait]
pub trait Database: Source + Admin {
    /// Runs the capture and cleanup jobs until `stop`, standing by while another process runs them
    /// and riding out transient errors. Where the server runs its own, it only waits for `stop`.
    async fn run_jobs(&self, stop: CancellationToken) -> Result<()> {
        stop.cancelled().await;
        Ok(())
    }
}
