//! The right to write one pipeline's checkpoint.
//!
//! Invariant: a copy writes only over a record that it read when it took the lease, or wrote itself.
//! That rests on compare-and-swap alone. Locks and clocks only decide when another copy may try.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::sync::{Mutex, watch};
use tokio_util::sync::CancellationToken;
use wakeline_core::{Error, Result};

use super::{Claim, Lock, Notes, Record, Store, load, to_stored};

pub(crate) struct Lease {
    store: Arc<dyn Store>,
    key: String,
    holder: String,
    lock: Lock,
    term: Duration,
    swap: Mutex<Swap>,
    record: watch::Sender<Arc<Record>>,
    lost: CancellationToken,
}

struct Swap {
    version: Option<String>,
    /// A write failed or was cancelled, and may have taken effect.
    is_in_doubt: bool,
}

impl Record {
    /// Whether a timed lease is still running.
    pub fn is_claimed(&self) -> bool {
        self.claim.as_ref().and_then(|claim| claim.until).is_some_and(|until| Timestamp::now() < until)
    }
}

impl Lease {
    /// `None` means that another copy has it.
    pub async fn acquire(store: Arc<dyn Store>, key: &str, holder: &str, term: Duration) -> Result<Option<Self>> {
        let lock = store.lock(key).await?;
        if matches!(lock, Lock::Busy) {
            return Ok(None);
        }
        let (record, version) = load::<Record>(&*store, key).await?;
        if record.is_claimed() && record.claim.as_ref().is_some_and(|claim| claim.holder != holder) {
            return Ok(None);
        }
        let lease = Self {
            store,
            key: key.to_owned(),
            holder: holder.to_owned(),
            lock,
            term,
            swap: Mutex::new(Swap { version, is_in_doubt: false }),
            record: watch::Sender::new(Arc::new(record)),
            lost: CancellationToken::new(),
        };
        // Writing first defeats any write of the last holder that is still on its way.
        match lease.update(|_| {}).await {
            Err(_) if lease.is_lost() => Ok(None),
            result => result.map(|()| Some(lease)),
        }
    }

    pub fn is_timed(&self) -> bool {
        matches!(self.lock, Lock::Unsupported)
    }

    pub fn is_lost(&self) -> bool {
        self.lost.is_cancelled()
    }

    /// The record as it was last stored.
    pub fn record(&self) -> Arc<Record> {
        self.record.borrow().clone()
    }

    pub fn watch(&self) -> watch::Receiver<Arc<Record>> {
        self.record.subscribe()
    }

    pub async fn update(&self, change: impl FnOnce(&mut Record)) -> Result<()> {
        self.write(self.is_timed(), change).await
    }

    /// Writes only if `change` changes something.
    pub async fn note(&self, change: impl Fn(&mut Notes)) -> Result<()> {
        let record = self.record();
        let mut notes = record.notes.clone();
        change(&mut notes);
        if notes == record.notes { Ok(()) } else { self.update(|record| change(&mut record.notes)).await }
    }

    async fn write(&self, renew: bool, change: impl FnOnce(&mut Record)) -> Result<()> {
        let mut swap = self.swap.lock().await;
        let mut record = Record::clone(&self.record());
        change(&mut record);
        let now = Timestamp::now();
        record.updated_at = Some(now);
        record.claim = Some(Claim { holder: self.holder.clone(), until: renew.then(|| now + self.term) });

        swap.is_in_doubt = true;
        for _ in 0..3 {
            if let Some(version) =
                self.store.swap(&self.key, swap.version.as_deref(), to_stored(&record).into()).await?
            {
                *swap = Swap { version: Some(version), is_in_doubt: false };
                self.record.send_replace(Arc::new(record));
                return Ok(());
            }
            // The write that won may be one of ours whose reply never came.
            let (stored, version) = load::<Record>(&*self.store, &self.key).await?;
            if stored.claim.is_none_or(|claim| claim.holder != self.holder) {
                self.lost.cancel();
                return Err(self.loss());
            }
            swap.version = version;
        }
        Err(Error::transient(format!("the store keeps refusing checkpoint {}", self.key)))
    }

    fn loss(&self) -> Error {
        Error::transient(format!("checkpoint {} was taken over by another copy, or replaced", self.key))
    }

    /// Makes sure that the store holds [`Self::record`], before a sink is taken back to it.
    pub async fn settle(&self) -> Result<()> {
        let is_in_doubt = self.swap.lock().await.is_in_doubt;
        if is_in_doubt { self.update(|_| {}).await } else { Ok(()) }
    }

    /// Called before each send, so that a copy which slept through its term finds out first.
    pub async fn confirm(&self) -> Result<()> {
        if self.is_timed() && !self.record().is_claimed() { self.update(|_| {}).await } else { Ok(()) }
    }

    /// Renews the lease until it is lost.
    pub async fn keep(&self) -> Error {
        let renew = async {
            while self.is_timed() {
                tokio::time::sleep(self.term / 3).await;
                if let Err(error) = self.update(|_| {}).await {
                    tracing::warn!("cannot renew the lease: {error}");
                }
            }
            std::future::pending::<()>().await;
        };
        self.lost.run_until_cancelled(renew).await;
        self.loss()
    }

    /// Lets a standby take over at once.
    pub async fn release(&self) -> Result<()> {
        if self.is_timed() && !self.is_lost() { self.write(false, |_| {}).await } else { Ok(()) }
    }
}
