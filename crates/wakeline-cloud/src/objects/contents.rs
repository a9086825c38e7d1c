//! Reads back the finished files, and then the parts of the one in hand.

use std::io::Read;

use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use object_store::{Error as Failure, path::Path};
use wakeline_core::{Error, Result};
use wakeline_relay::sinks::{Compression, Content, Contents};

use super::{Bucket, series::File};

pub(super) fn contents(bucket: Bucket, in_hand: Option<File>) -> Contents {
    stream::once(list(bucket, in_hand)).try_flatten().boxed()
}

async fn list(bucket: Bucket, in_hand: Option<File>) -> Result<Contents> {
    let listing = bucket.objects.list_with_delimiter(Some(&bucket.folder)).await;
    let objects = listing.map_err(|error| bucket.error(&error))?.objects.into_iter();
    let mut paths: Vec<_> = objects.map(|object| object.location).collect();
    paths.retain(|path| path.filename().is_some_and(File::is_name));
    paths.sort();
    let in_hand = in_hand.filter(|file| file.length > 0 && !paths.contains(&file.path(&bucket)));
    let last = in_hand.map(|file| read_in_hand(bucket.clone(), file).boxed());
    let reads = paths.into_iter().map(move |path| read_file(bucket.clone(), path).boxed());
    Ok(stream::iter(reads.chain(last)).buffered(1).boxed())
}

async fn read_file(bucket: Bucket, path: Path) -> Result<Content> {
    let is_compressed = path.as_ref().ends_with(Compression::Gzip.suffix());
    unpack(bucket.read(path).await.map_err(|error| bucket.error(&error))?, is_compressed).await
}

async fn read_in_hand(bucket: Bucket, file: File) -> Result<Content> {
    let parts = async {
        let mut joined = Vec::new();
        for path in file.part_paths(&bucket) {
            joined.extend(bucket.read(path).await?);
        }
        Ok(joined)
    };
    let bytes = match parts.await {
        // It has been finished since the listing.
        Err(Failure::NotFound { .. }) => bucket.read(file.path(&bucket)).await,
        bytes => bytes,
    };
    match bytes {
        Err(Failure::NotFound { .. }) => Ok(Content::Lines(Vec::new())),
        bytes => unpack(bytes.map_err(|error| bucket.error(&error))?, file.is_compressed).await,
    }
}

async fn unpack(bytes: Vec<u8>, is_compressed: bool) -> Result<Content> {
    if !is_compressed {
        return Ok(Content::Lines(bytes));
    }
    let unpacked = tokio::task::spawn_blocking(move || {
        let mut lines = Vec::new();
        Compression::Gzip.decompress(&*bytes).read_to_end(&mut lines).map(|_| Content::Lines(lines))
    });
    unpacked.await.map_err(Error::failed)?.map_err(|error| Error::failed(format!("a file is damaged: {error}")))
}
