//! What the guard observes and does on SQL Server. It decides nothing.
//!
//! Jobs and their settings live in each node's `msdb` and stay behind in a failover. What must
//! follow the database is therefore kept inside it, in `wakeline.guard` and `wakeline.journal`.

mod act;
mod audit;
mod jobs;
mod memo;
mod observe;
mod progress;
mod space;
mod survey;
mod watchdog;

use std::sync::Arc;

use async_trait::async_trait;
pub use memo::remembered;
use serde::Deserialize;
use survey::Node;
pub use survey::Replicas;
use wakeline_core::{
    Error, Result,
    health::{Action, Entry, Facts, Finding, Ward},
};
pub use watchdog::watchdog;

use crate::{
    driver::{Connection, Login},
    sql::quote,
};

/// One database, on the nodes that had it at the time of the survey.
struct SqlWard {
    login: Arc<Login>,
    name: String,
    qualifier: Option<String>,
    /// With whether the login may open the database there.
    primary: Option<(Arc<Node>, bool)>,
    secondaries: Vec<Arc<Node>>,
    /// To the database on its primary. It holds the lock, so it is never replaced.
    connection: Option<Connection>,
    /// The guard's tables are known to be there.
    installed: bool,
}

impl SqlWard {
    fn primary(&self) -> Result<Arc<Node>> {
        let none = || Error::transient("no host that answered is the primary");
        self.primary.as_ref().map(|(node, _)| node.clone()).ok_or_else(none)
    }

    async fn connection(&mut self) -> Result<&mut Connection> {
        let node = self.primary()?;
        if matches!(self.primary, Some((_, false))) {
            let (database, login) = (quote(&self.name), quote(&node.login));
            return Err(Error::failed(format!("login {} may not open this database", node.login))
                .with_fix(format!("USE {database}; CREATE USER {login}; ALTER ROLE db_owner ADD MEMBER {login};")));
        }
        match &mut self.connection {
            Some(connection) => Ok(connection),
            slot => Ok(slot.insert(self.login.connect(&node.host, Some(&self.name)).await?)),
        }
    }

    fn is_azure_database(&self) -> bool {
        self.primary.as_ref().is_some_and(|(node, _)| node.is_azure_database)
    }
}

#[async_trait]
impl Ward for SqlWard {
    fn database(&self) -> &str {
        &self.name
    }

    fn qualifier(&self) -> Option<&str> {
        self.qualifier.as_deref()
    }

    async fn observe(&mut self) -> Result<Facts> {
        observe::facts(self).await
    }

    async fn audit(&mut self) -> Vec<Finding> {
        audit::findings(self).await
    }

    async fn try_lock(&mut self) -> Result<bool> {
        #[derive(Deserialize)]
        struct Lock {
            is_taken: bool,
        }
        // Without a primary only secondaries' jobs can be touched, and quieting them twice is harmless.
        if self.primary.is_none() {
            return Ok(true);
        }
        Ok(self.connection().await?.row::<Lock>(sql!("guard/store/lock"), &[]).await?.is_taken)
    }

    async fn unlock(&mut self) -> Result<()> {
        if let Some(connection) = &mut self.connection {
            let released = connection.query(sql!("guard/store/unlock"), &[]).await;
            if let Err(failure) = released.map(drop).or_else(|it| if it.is(&[1223]) { Ok(()) } else { Err(it) }) {
                // Closing the connection releases the lock. The ward is of no further use.
                (self.connection, self.primary) = (None, None);
                return Err(failure.into());
            }
        }
        Ok(())
    }

    async fn act(&mut self, node: &str, action: &Action) -> Result<()> {
        act::perform(self, node, action).await
    }

    fn script(&self, action: &Action) -> String {
        act::script(self, action)
    }

    async fn record(&mut self, entry: &Entry) -> Result<i64> {
        memo::record(self, entry).await
    }

    async fn journal(&mut self, limit: u32) -> Result<Vec<Entry>> {
        memo::journal(self.connection().await?, limit).await
    }
}
