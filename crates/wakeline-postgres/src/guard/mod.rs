//! What the guard observes and does on PostgreSQL. It decides nothing.
//!
//! Capture follows the primary by itself, and its settings fail over with the database. What stays
//! behind is the slot, so the work here is keeping one on every standby.

mod act;
mod audit;
mod lag;
mod observe;
mod survey;

use std::sync::Arc;

use async_trait::async_trait;
use lag::LogTimes;
use survey::Node;
pub use survey::Replicas;
use wakeline_core::{
    Error, Result,
    health::{Action, Entry, Facts, Finding, Ward},
};

use crate::connection::Settings;

/// One above capture's own advisory lock.
const LOCK: i64 = 0x7761_6b65_6c69_6e66;

/// One database, on the hosts that answered the survey.
struct PgWard {
    settings: Arc<Settings>,
    name: String,
    primary: Option<Node>,
    /// Every other host, even one that believes that it is the primary.
    standbys: Vec<Node>,
    /// How many hosts did not answer.
    silent: usize,
    log_times: Arc<LogTimes>,
}

impl PgWard {
    fn primary(&mut self) -> Result<&mut Node> {
        self.primary.as_mut().ok_or_else(|| Error::transient("no host that answered is the primary"))
    }
}

#[async_trait]
impl Ward for PgWard {
    fn database(&self) -> &str {
        &self.name
    }

    async fn observe(&mut self) -> Result<Facts> {
        observe::facts(self).await
    }

    async fn audit(&mut self) -> Vec<Finding> {
        audit::findings(self).await.unwrap_or_else(|error| vec![Finding::unknown("audit", error.message)])
    }

    async fn try_lock(&mut self) -> Result<bool> {
        // Without a primary only standbys' slots can be moved, which is safe to do twice.
        let Some(primary) = &mut self.primary else { return Ok(true) };
        Ok(primary.connection.value("SELECT pg_try_advisory_lock($1)", params![LOCK]).await?)
    }

    async fn unlock(&mut self) -> Result<()> {
        let Some(primary) = &mut self.primary else { return Ok(()) };
        Ok(primary.connection.execute("SELECT pg_advisory_unlock($1)", params![LOCK]).await?)
    }

    async fn act(&mut self, node: &str, action: &Action) -> Result<()> {
        act::perform(self, node, action).await
    }

    fn script(&self, action: &Action) -> String {
        act::script(action).unwrap_or_default()
    }

    async fn record(&mut self, entry: &Entry) -> Result<i64> {
        let primary = self.primary()?;
        // Slots that outlived `disable` are dropped with no journal left to say so.
        if !primary.state.is_set_up {
            return Ok(0);
        }
        let Entry { id, at, node, action, what, why, down_seconds, outcome } = entry;
        let values = params![id, at, node, action, what, why, down_seconds, outcome];
        Ok(primary.connection.value(sql!("guard/record"), values).await?)
    }

    async fn journal(&mut self, limit: u32) -> Result<Vec<Entry>> {
        let primary = self.primary()?;
        match primary.state.is_set_up {
            true => Ok(primary.connection.rows(sql!("guard/journal"), params![limit]).await?),
            false => Ok(Vec::new()),
        }
    }
}
