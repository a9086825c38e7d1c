//! Connections to whichever replica serves a database.

use std::{
    ops::{Deref, DerefMut},
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
};

use serde::Deserialize;
use wakeline_core::{Error, Result};

use crate::driver::{Connection, Login};

const MAX_IDLE: usize = 4;

pub struct Pool {
    pub login: Arc<Login>,
    database: Option<String>,
    idle: Mutex<Vec<Connection>>,
    /// The host that served last, which is tried first.
    host: AtomicUsize,
}

/// Goes back to its pool when dropped, unless it is broken, in mid-request or in a transaction.
pub struct Pooled {
    connection: Option<Connection>,
    pool: Arc<Pool>,
    /// False on a secondary.
    pub writable: bool,
}

impl Pool {
    pub fn new(login: Arc<Login>, database: Option<String>) -> Arc<Self> {
        Arc::new(Self { login, database, idle: Mutex::default(), host: AtomicUsize::new(0) })
    }

    /// A live connection. Of several hosts it picks the primary, unless the intent is read-only.
    pub async fn get(self: &Arc<Self>) -> Result<Pooled> {
        let settings = &self.login.settings;
        let needs_primary = settings.hosts.len() > 1 && !settings.read_only_intent;
        while let Some(connection) = self.take_idle() {
            match self.lend(connection).await {
                Ok(pooled) if pooled.writable || !needs_primary => return Ok(pooled),
                Ok(pooled) => drop(pooled.detach()),
                Err(_) => {}
            }
        }
        let (first, mut errors) = (self.host.load(Ordering::Relaxed), Vec::new());
        for index in (first..settings.hosts.len()).chain(0..first) {
            let host = &settings.hosts[index];
            match async { self.lend(self.login.connect(host, self.database.as_deref()).await?).await }.await {
                Ok(pooled) if pooled.writable || !needs_primary => {
                    self.host.store(index, Ordering::Relaxed);
                    return Ok(pooled);
                }
                Ok(pooled) => {
                    drop(pooled.detach());
                    errors.push(Error::transient(format!("{host} is not the primary")));
                }
                Err(error) => errors.push(error),
            }
        }
        let message = errors.iter().map(|error| error.message.as_str()).collect::<Vec<_>>().join("; ");
        // During a failover any replica may come back as the primary.
        let chief = errors.into_iter().max_by_key(Error::is_transient).expect("a URL names a host");
        Err(Error { message, ..chief })
    }

    fn take_idle(&self) -> Option<Connection> {
        self.idle.lock().expect("no holder panics").pop()
    }

    async fn lend(self: &Arc<Self>, mut connection: Connection) -> Result<Pooled> {
        #[derive(Deserialize)]
        struct Role {
            writable: bool,
        }
        let Role { writable } = connection.row(sql!("role"), &[]).await?;
        Ok(Pooled { connection: Some(connection), pool: self.clone(), writable })
    }
}

impl Pooled {
    /// Takes the connection out of the pool for good, for work that changes its session.
    pub fn detach(mut self) -> Connection {
        self.connection.take().expect("it is held until dropped")
    }
}

impl Deref for Pooled {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        self.connection.as_ref().expect("it is held until dropped")
    }
}

impl DerefMut for Pooled {
    fn deref_mut(&mut self) -> &mut Connection {
        self.connection.as_mut().expect("it is held until dropped")
    }
}

impl Drop for Pooled {
    fn drop(&mut self) {
        let mut idle = self.pool.idle.lock().expect("no holder panics");
        if idle.len() < MAX_IDLE {
            idle.extend(self.connection.take().filter(Connection::is_reusable));
        }
    }
}
