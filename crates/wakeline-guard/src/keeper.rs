//! Carries out one database's repairs, and journals them.
//!
//! Invariant: every repair is decided from facts that were read under the database's lock. So any number of
//! guards, commands and watchdogs may run at once, and none acts on what another has since changed.

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::{Instant, sleep, timeout};
use tracing::{info, warn};
use wakeline_core::{
    Error, Result,
    health::{Entry, Facts, Ward},
};

use crate::{
    GuardSettings,
    decide::{Backoff, Chain, Repair, Request, decide},
};

/// Some repairs make others possible, such as a slot that is dropped, made and then moved.
const PASSES: usize = 5;
const LOCK_WAIT: Duration = Duration::from_secs(15);
const READ_LIMIT: Duration = Duration::from_secs(20);
/// The most entries that wait in memory for a database that takes no writes.
const UNRECORDED: usize = 1000;

#[derive(Debug, Default)]
pub struct Keeper {
    pub backoff: Backoff,
    /// Entries that could not be written yet, as when the log was full.
    unrecorded: Vec<Entry>,
}

pub fn label(ward: &dyn Ward) -> String {
    ward.qualifier().map_or(ward.database().to_owned(), |qualifier| format!("{}@{qualifier}", ward.database()))
}

/// Fails, instead of hanging, on a server that has stopped answering.
pub async fn within<T>(limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    let silent = |_| Error::transient(format!("the server gave no answer within {} s", limit.as_secs()));
    timeout(limit, work).await.map_err(silent)?
}

pub async fn observe(ward: &mut dyn Ward) -> Result<Facts> {
    within(READ_LIMIT, ward.observe()).await
}

pub async fn lock(ward: &mut dyn Ward) -> Result<()> {
    let deadline = Instant::now() + LOCK_WAIT;
    while !ward.try_lock().await? {
        if Instant::now() > deadline {
            return Err(Error::transient("another guard has been repairing this database for too long"));
        }
        sleep(Duration::from_millis(50)).await;
    }
    Ok(())
}

impl Keeper {
    /// Makes what repairs it can, starting from `facts`, and returns the facts as they then stand.
    pub async fn repair(
        &mut self,
        ward: &mut dyn Ward,
        facts: Facts,
        settings: &GuardSettings,
        request: Request,
    ) -> Result<Facts> {
        let plan = decide(&facts, settings, request);
        self.backoff.tick(&plan);
        if !plan.iter().any(|chain| self.backoff.allows(&chain[0])) && self.unrecorded.is_empty() {
            return Ok(facts);
        }
        lock(ward).await?;
        let mut facts = observe(ward).await?;
        for _ in 0..PASSES {
            let mut acted = false;
            for chain in decide(&facts, settings, request) {
                acted |= self.follow(ward, &chain, facts.now).await;
            }
            if !acted {
                break;
            }
            facts = observe(ward).await?;
        }
        self.flush(ward).await;
        ward.unlock().await?;
        Ok(facts)
    }

    /// Goes along a chain until a repair fails or must wait. Returns whether any was made.
    async fn follow(&mut self, ward: &mut dyn Ward, chain: &Chain, now: Timestamp) -> bool {
        let mut acted = false;
        for repair in chain {
            if !self.backoff.allows(repair) {
                break;
            }
            let error = self.perform(ward, repair, now).await.err().map(|error| error.message);
            self.backoff.attempted(repair, error.clone());
            if error.is_some() {
                break;
            }
            acted = true;
        }
        acted
    }

    /// Makes one repair. A journal that takes no writes does not stand in its way.
    pub async fn perform(&mut self, ward: &mut dyn Ward, repair: &Repair, now: Timestamp) -> Result<()> {
        let mut entry = entry(repair, now, "started");
        if let Some(entry) = &mut entry {
            self.flush(ward).await;
            entry.id = ward.record(entry).await.ok();
        }
        let result = ward.act(&repair.node, &repair.action).await;
        if let Err(error) = &result {
            warn!(database = label(ward), node = repair.node, "{} failed: {}", repair.action.name(), error.message);
        }
        if let Some(entry) = entry {
            self.record(ward, Entry { outcome: outcome(&result), ..entry }).await;
        }
        result
    }

    /// Makes a repair that is expected to fail until its time has come, and journals only its success.
    pub async fn attempt(&mut self, ward: &mut dyn Ward, repair: &Repair, now: Timestamp) -> Result<()> {
        ward.act(&repair.node, &repair.action).await?;
        if let Some(entry) = entry(repair, now, "done") {
            self.record(ward, entry).await;
        }
        Ok(())
    }

    async fn record(&mut self, ward: &mut dyn Ward, entry: Entry) {
        if entry.outcome == "done" {
            info!(database = label(ward), node = entry.node, "{}: {}", entry.what, entry.why);
        }
        if self.unrecorded.len() < UNRECORDED {
            self.unrecorded.push(entry);
        }
        self.flush(ward).await;
    }

    async fn flush(&mut self, ward: &mut dyn Ward) {
        while let Some(entry) = self.unrecorded.first() {
            if ward.record(entry).await.is_err() {
                break;
            }
            self.unrecorded.remove(0);
        }
    }
}

pub fn outcome(result: &Result<()>) -> String {
    result.as_ref().map_or_else(|error| format!("failed: {}", error.message), |()| "done".to_owned())
}

fn entry(repair: &Repair, at: Timestamp, outcome: &str) -> Option<Entry> {
    repair.note.clone().map(|note| Entry {
        id: None,
        at,
        node: repair.node.clone(),
        action: note.action.to_owned(),
        what: note.what,
        why: note.why,
        down_seconds: note.down_seconds,
        outcome: outcome.to_owned(),
    })
}
