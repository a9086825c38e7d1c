//! Where a pipeline remembers how far it has got.
//!
//! A [`Store`] only keeps small documents and replaces them by compare-and-swap. The lease, the
//! format of the checkpoint and the requests of `resync` are built on that, once for all stores.

mod lease;
mod local;
mod record;
mod requests;

use std::{any::Any, path::Path, sync::Arc};

use async_trait::async_trait;
pub(crate) use lease::Lease;
pub(crate) use record::*;
pub(crate) use requests::{Action, Requests};
use wakeline_core::{Error, Result};

use crate::PipelineSettings;

/// Keys are up to 80 ASCII letters, digits, `_`, `-` and `.`. Bodies are JSON, of some 150 bytes a table.
/// An outage is an error of kind `Transient`.
#[async_trait]
pub trait Store: Send + Sync {
    async fn load(&self, key: &str) -> Result<Option<Document>>;

    /// Durably replaces the document if its version is `expected`, or creates it if that is `None` and there
    /// is none. Returns the new version, or `None` if the condition did not hold. Callers cope with a
    /// write that took effect although it returned an error or `None`.
    async fn swap(&self, key: &str, expected: Option<&str>, body: Vec<u8>) -> Result<Option<String>>;

    /// Takes a lock that ends with the process, where the store has those. Elsewhere the lease is timed.
    async fn lock(&self, _key: &str) -> Result<Lock> {
        Ok(Lock::Unsupported)
    }

    async fn is_locked(&self, _key: &str) -> Result<bool> {
        Ok(false)
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Document {
    pub body: Vec<u8>,
    pub version: String,
}

pub enum Lock {
    Unsupported,
    Busy,
    /// Until the value is dropped.
    Held(Box<dyn Any + Send + Sync>),
}

/// The store that `settings.checkpoint` names. This checks the address and does no I/O.
pub fn store(settings: &PipelineSettings, folder: &Path) -> Result<Arc<dyn Store>> {
    let address = &settings.checkpoint;
    match address.scheme() {
        "file" if !address.rest().is_empty() => Ok(Arc::new(local::Folder(folder.join(address.rest())))),
        _ => Err(Error::usage(format!("checkpoints cannot be kept at {address}"))
            .with_fix("write checkpoint = \"file:FOLDER\", or another address that docs/checkpoints.md lists")),
    }
}
