//! What the guard knows and does, in terms that fit every engine.
//!
//! An engine reports [`Facts`] and carries out [`Action`]s. It decides nothing: the guard does, in pure functions.

mod action;
mod facts;
mod finding;
mod memo;

pub use action::*;
use async_trait::async_trait;
pub use facts::*;
pub use finding::*;
pub use memo::*;

use crate::{Error, Result};

/// The replicas that one URL names, as the guard sees them.
#[async_trait]
pub trait Guarded: Send + Sync {
    /// Asks every host at once which CDC databases it has, and in what role. `only` narrows that to one name.
    async fn survey(&self, only: Option<&str>) -> Survey;
}

#[derive(Default)]
pub struct Survey {
    /// Each host that did not answer, with the reason.
    pub unreachable: Vec<(String, Error)>,
    pub wards: Vec<Box<dyn Ward>>,
}

/// One database on all its replicas. It keeps the roles and connections that it began with, so that
/// a lock cannot be lost unnoticed: after a failover or a lost connection, survey again.
#[async_trait]
pub trait Ward: Send {
    /// The database's name.
    fn database(&self) -> &str;

    /// Tells it from an unrelated database of the same name on another host. Usually `None`.
    fn qualifier(&self) -> Option<&str> {
        None
    }

    /// Writes nothing.
    async fn observe(&mut self) -> Result<Facts>;

    /// Doctor's checks of things that seldom change: settings, grants and known traps. Writes nothing.
    async fn audit(&mut self) -> Vec<Finding>;

    /// Takes the database's guard lock, unless someone has it. Dropping the ward releases it too.
    async fn try_lock(&mut self) -> Result<bool>;

    async fn unlock(&mut self) -> Result<()>;

    /// Carries out an action on the replica with this name. Needs the lock.
    async fn act(&mut self, node: &str, action: &Action) -> Result<()>;

    /// The SQL that a person would run for the same effect. Empty for the guard's own bookkeeping.
    fn script(&self, action: &Action) -> String;

    /// Adds an entry to the journal, or updates the outcome of the one with its `id`. Returns the id.
    async fn record(&mut self, entry: &Entry) -> Result<i64>;

    /// The latest entries, newest first.
    async fn journal(&mut self, limit: u32) -> Result<Vec<Entry>>;
}
