//! A sink that is a database: it keeps copies of tables, and its pipeline's checkpoint with them.

use std::ops::Range;

use async_trait::async_trait;
use futures::stream::BoxStream;
use serde::Deserialize;

use crate::{Batch, Result, TableName};

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct MirrorSettings {
    /// Where the copies go. `None` means each in a schema named like its source's.
    pub schema: Option<String>,
    /// Whether a table that the mirror did not make may be emptied and taken over.
    pub overwrite: bool,
}

#[async_trait]
pub trait Mirror: Send + Sync {
    /// Fails as transient while another writer of the same pipeline is open.
    async fn open(&self) -> Result<Box<dyn MirrorWriter>>;

    /// The rows of a table's copy, as `Op::Read` changes under the source's name for it. None if there is no copy.
    /// Times are kept to the microsecond, and zoned ones in UTC.
    async fn scan(&self, table: &TableName) -> Result<BoxStream<'static, Result<Batch>>>;
}

/// Dropping it takes back all that was applied since the last commit.
#[async_trait]
pub trait MirrorWriter: Send {
    /// What the last commit stored, as of the opening.
    fn checkpoint(&self) -> Option<&str>;

    /// Applies these changes of `batch` as upserts and deletes. `Op::Truncate` and `Op::Resync` empty a copy.
    /// With no changes, it only fits the copies to the batch's tables.
    async fn apply(&mut self, batch: &Batch, changes: Range<usize>) -> Result<Option<Misfit>>;

    /// The copies that were emptied since the last call, to follow a change of columns, and need a new snapshot.
    fn take_stale(&mut self) -> Vec<TableName>;

    /// Makes the changes and `checkpoint` durable and visible together.
    async fn commit(&mut self, checkpoint: &str) -> Result<()>;
}

/// A change that a mirror can never hold. Those before it were applied, and none after.
#[derive(Debug)]
pub struct Misfit {
    /// Its place in the range.
    pub index: usize,
    pub reason: String,
}
