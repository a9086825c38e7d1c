//! Copies the checkpoint's position into the source, so that cleanup waits for the pipeline.

use std::{collections::BTreeMap, convert::Infallible};

use tokio::sync::Mutex;
use wakeline_core::{Consumer, Feed, Result};

use super::session::Run;

/// Remembers what was registered last, so that nothing is registered twice.
#[derive(Default)]
pub(super) struct Registrar(Mutex<BTreeMap<Feed, (Consumer, bool)>>);

impl Registrar {
    pub async fn register(&self, run: &Run) -> Result<()> {
        let mut registered = self.0.lock().await;
        let record = run.lease.record();
        let Some(name) = record.progress.consumer(&run.pipeline.name) else { return Ok(()) };
        for (&feed, bookmark) in &record.progress.bookmarks {
            let tables = record.progress.tables_of(feed);
            let consumer = Consumer { name: name.clone(), feed, tables, position: bookmark.position };
            let last = registered.get(&feed);
            if last.is_none_or(|(last, _)| *last != consumer) {
                let is_protected = run.pipeline.source.register(&consumer).await?;
                if !is_protected && last.is_none_or(|(_, was_protected)| *was_protected) {
                    tracing::warn!("unprotected: it cannot write its position to the source, so cleanup will not wait");
                }
                registered.insert(feed, (consumer, is_protected));
            }
        }
        registered.retain(|feed, _| record.progress.bookmarks.contains_key(feed));
        for &feed in record.notes.registered.iter().filter(|feed| !registered.contains_key(feed)) {
            if let Err(error) = run.pipeline.source.unregister(&name, feed).await {
                tracing::warn!("consumer {name} still holds back cleanup of {}: {}", feed.as_str(), error.message);
            }
        }
        let held: Vec<_> =
            registered.iter().filter(|(_, (_, is_protected))| *is_protected).map(|(feed, _)| *feed).collect();
        let unprotected = held.len() < registered.len();
        run.lease.note(|notes| (notes.unprotected, notes.registered) = (unprotected, held.clone())).await
    }

    /// Registers after the checkpoint moves, but not more often than tables are reviewed.
    pub async fn follow(&self, run: &Run) -> Infallible {
        let mut records = run.lease.watch();
        loop {
            records.changed().await.expect("the lease outlives its run");
            if let Err(error) = self.register(run).await {
                tracing::warn!("cannot register the position: {}", error.message);
                records.mark_changed();
            }
            tokio::time::sleep(run.pipeline.timing.review).await;
        }
    }
}
