//! Snapshots, in rounds that alternate with the stream.
//!
//! Invariant: the stream is not read during a round, so every chunk is delivered before any change that is
//! read after it began. Chunks of one round run side by side and their rows mingle, so only the end of a
//! round is resumable: its last chunks are stored together with a bookmark that covers what they saw.

use std::{
    collections::BTreeSet,
    sync::{Arc, atomic::Ordering},
};

use futures::TryStreamExt;
use tokio::{task::JoinSet, time::Instant};
use wakeline_core::{Chunk, Error, Feed, Gap, Op, Result, Source, TableName};

use super::{driver::Driver, writer::Outbox};
use crate::{checkpoint::Snapshot, event::Delivery};

const PARALLEL_CHUNKS: usize = 3;

struct ChunkRead {
    source: Arc<dyn Source>,
    outbox: Outbox,
    feed: Feed,
    table: TableName,
    generation: u64,
    chunk: Chunk,
}

impl ChunkRead {
    /// Returns the table if its snapshot must start again.
    async fn deliver(self) -> Result<Option<TableName>> {
        let mut batches = self.source.read_chunk(self.feed, &self.table, &self.chunk).await?;
        while let Some(batch) = batches.try_next().await? {
            if batch.changes().any(|change| change.op == Op::Resync) {
                return Ok(Some(self.table));
            }
            let generations = vec![self.generation; batch.tables().len()];
            self.outbox
                .send(
                    Delivery { batch: Arc::new(batch), generations, is_chunk: true, ..Delivery::default() },
                    None,
                    false,
                )
                .await?;
        }
        Ok(None)
    }
}

impl Driver<'_> {
    /// Runs one round, if a table needs it. Returns whether one did.
    pub async fn snapshot(&mut self) -> Result<bool> {
        let waiting: Vec<_> = self.progress.snapshotting().cloned().collect();
        if waiting.is_empty() {
            return Ok(false);
        }
        if let Some(table) = waiting.iter().find(|table| self.missing.contains(table)) {
            let cause = "it was dropped, renamed or disabled before its snapshot was done".to_owned();
            return Err(Gap { cause, tables: vec![table.clone()], after: None, until: None }.into());
        }
        let run = self.run;
        let stretch = run.stretch.lock().await;
        let end = Instant::now() + run.pipeline.timing.turn;
        // Under a rate limit, more chunks at once would only make the round longer.
        let parallel = if run.pipeline.settings.max_rate.is_some() { 1 } else { PARALLEL_CHUNKS };
        let (mut reads, mut stale, mut feeds) = (JoinSet::new(), BTreeSet::new(), BTreeSet::new());

        'round: for name in waiting {
            loop {
                let table = self.progress.tables_mut().get_mut(&name).expect("the table was just listed");
                let Some(Snapshot { after }) = &table.snapshot else { break };
                let (feed, generation) = (table.feed, table.generation);
                self.feed = feed;
                feeds.insert(feed);
                let next = self.source.next_chunk(feed, &name, after.as_ref()).await?;
                table.snapshot = next.clone().map(|chunk| Snapshot { after: Some(chunk) });
                let Some(chunk) = next else {
                    tracing::info!("the snapshot of {name} is read");
                    break;
                };
                let (source, outbox) = (self.source.clone(), self.outbox.clone());
                reads.spawn(ChunkRead { source, outbox, feed, table: name.clone(), generation, chunk }.deliver());
                settle(&mut reads, parallel - 1, &mut stale).await?;
                let is_over = end <= Instant::now() || run.is_flush_due.swap(false, Ordering::Relaxed);
                if is_over || run.stop.is_cancelled() || !stale.is_empty() {
                    break 'round;
                }
            }
        }
        settle(&mut reads, 0, &mut stale).await?;

        for feed in feeds {
            self.feed = feed;
            self.readers.remove(&feed);
            let covered = self.source.cover(feed, &self.progress.bookmarks[&feed]).await?;
            self.progress.bookmarks.insert(feed, Arc::new(covered));
        }
        for name in &stale {
            tracing::info!("{name} was rewritten during its snapshot, which starts again");
            self.restart(name, None);
        }
        if stale.is_empty() && self.progress.snapshotting().next().is_some() {
            self.outbox.send(Delivery::default(), Some(self.progress.clone()), false).await?;
        } else {
            self.decide().await?;
        }
        drop(stretch);
        Ok(true)
    }
}

/// Waits until at most `running` chunks are being read.
async fn settle(
    reads: &mut JoinSet<Result<Option<TableName>>>,
    running: usize,
    stale: &mut BTreeSet<TableName>,
) -> Result<()> {
    while reads.len() > running
        && let Some(read) = reads.join_next().await
    {
        stale.extend(read.map_err(Error::failed)??);
    }
    Ok(())
}
