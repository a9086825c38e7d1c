//! The numbered files that one checkpoint's pipeline writes, and how each is put together from parts.
//!
//! Invariant: a file is made only of parts that a stored checkpoint names, so whoever makes it makes the same bytes
//! under the same name. The steps, any of which may be repeated after a crash:
//! 1. Parts are uploaded to `_pending/SERIES/`, under names that no other writer uses.
//! 2. A checkpoint names them and says that the file is finished.
//! 3. They are joined into the file, which appears whole.
//! 4. A marker records that, so that a file which a consumer has taken away is not made again.
//! 5. The parts are deleted, with those that a crashed or stale writer left and no checkpoint names.

use futures::{StreamExt, TryStreamExt, future::ready, stream};
use jiff::Timestamp;
use object_store::{Error as Failure, ObjectStoreExt, PutPayload, buffered::BufWriter, path::Path};
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;
use wakeline_core::Result;
use wakeline_relay::sinks::Compression;

use super::Bucket;

const READ_AHEAD: usize = 4;

/// The file in hand, as the checkpoint has it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct File {
    series: String,
    number: u64,
    /// When its first event was sent. Until then, that time of the file before.
    pub began: Timestamp,
    /// The bytes of its events, before compression.
    pub length: u64,
    pub is_compressed: bool,
    /// In order: each writer that added to it, and how many parts.
    parts: Vec<(String, u32)>,
    pub is_finished: bool,
}

pub(super) fn unique_name() -> String {
    format!("{:012x}", rand::random::<u64>() >> 16)
}

impl File {
    pub fn first() -> Self {
        let (series, began, parts) = (unique_name(), Timestamp::UNIX_EPOCH, Vec::new());
        Self { series, number: 1, began, length: 0, is_compressed: false, parts, is_finished: false }
    }

    pub fn next(&self) -> Self {
        Self { series: self.series.clone(), number: self.number + 1, began: self.began, ..Self::first() }
    }

    /// Names sort in the order of their events.
    pub fn path(&self, bucket: &Bucket) -> Path {
        let suffix = if self.is_compressed { Compression::Gzip.suffix() } else { "" };
        let time = self.began.strftime("%Y%m%dT%H%M%SZ");
        bucket.path(&format!("{time}-{:08}-{}.jsonl{suffix}", self.number, self.series))
    }

    /// Whether [`Self::path`] could end in this.
    pub fn is_name(name: &str) -> bool {
        let shape = name.replace(|c: char| c.is_ascii_hexdigit(), "0");
        shape.trim_end_matches(Compression::Gzip.suffix()) == "00000000T000000Z-00000000-000000000000.jsonl"
    }

    fn pending(&self, bucket: &Bucket, what: &str) -> Path {
        bucket.path(&format!("_pending/{}/{:08}.{what}", self.series, self.number))
    }

    pub fn part_paths(&self, bucket: &Bucket) -> Vec<Path> {
        let names = self.parts.iter().flat_map(|(writer, count)| (0..*count).map(move |n| format!("{writer}-{n}")));
        names.map(|name| self.pending(bucket, &name)).collect()
    }

    /// Step 1.
    pub async fn add_part(&mut self, bucket: &Bucket, writer: &str, bytes: Vec<u8>) -> Result<()> {
        let count = self.parts.pop_if(|(last, _)| last == writer).map_or(0, |(_, count)| count);
        self.parts.push((writer.to_owned(), count + 1));
        let path = self.pending(bucket, &format!("{writer}-{count}"));
        bucket.objects.put(&path, bytes.into()).await.map(drop).map_err(|error| bucket.error(&error))
    }

    async fn list_pending(&self, bucket: &Bucket) -> Result<Vec<Path>> {
        let listing = bucket.objects.list(Some(&bucket.path(&format!("_pending/{}", self.series))));
        listing.map_ok(|object| object.location).try_collect().await.map_err(|error| bucket.error(&error))
    }

    /// Takes up the work at whichever step it stopped. Returns false if parts that are needed have gone.
    pub async fn recover(&mut self, bucket: &Bucket) -> Result<bool> {
        if self.parts.is_empty() {
            return Ok(true);
        }
        let found = self.list_pending(bucket).await?;
        if found.contains(&self.pending(bucket, "done")) {
            self.sweep(bucket, found).await?;
        } else if !self.part_paths(bucket).iter().all(|part| found.contains(part)) {
            return Ok(false);
        } else if self.is_finished {
            self.publish(bucket).await?;
        }
        if self.is_finished {
            *self = self.next();
        }
        Ok(true)
    }

    /// Steps 3 to 5.
    pub async fn publish(&self, bucket: &Bucket) -> Result<()> {
        let mut file = BufWriter::new(bucket.objects.clone(), self.path(bucket)).with_max_concurrency(2);
        let mut parts = stream::iter(self.part_paths(bucket)).map(|path| bucket.read(path)).buffered(READ_AHEAD);
        while let Some(part) = parts.try_next().await.map_err(|error| bucket.error(&error))? {
            file.put(part.into()).await.map_err(|error| bucket.error(&error))?;
        }
        file.shutdown().await.map_err(|error| bucket.error(&error))?;
        let marker = self.pending(bucket, "done");
        bucket.objects.put(&marker, PutPayload::from("1")).await.map_err(|error| bucket.error(&error))?;
        self.sweep(bucket, self.list_pending(bucket).await?).await
    }

    /// Step 5. It leaves the marker, and all that belongs to later files.
    async fn sweep(&self, bucket: &Bucket, mut found: Vec<Path>) -> Result<()> {
        let (marker, later) = (self.pending(bucket, "done"), self.next().pending(bucket, ""));
        found.retain(|path| *path < later && *path != marker);
        let deleted = bucket.objects.delete_stream(stream::iter(found).map(Ok).boxed());
        let deleted = deleted.filter(|result| ready(!matches!(result, Err(Failure::NotFound { .. }))));
        deleted.try_for_each(|_| ready(Ok(()))).await.map_err(|error| bucket.error(&error))
    }
}
