//! Checkpoints in a local folder: a JSON file each, replaced by renaming, under the system's file locks.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
    time::Duration,
};

use async_trait::async_trait;
use wakeline_core::Result;
use xxhash_rust::xxh3::xxh3_128;

use super::{Document, Lock, Store};
use crate::disk;

pub(super) struct Folder(pub PathBuf);

impl Folder {
    async fn with<T: Send + 'static>(
        &self,
        file: String,
        work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let path = self.0.join(file);
        disk::blocking(move || work(&path).map_err(disk::at(&path))).await
    }
}

fn version_of(body: &[u8]) -> String {
    format!("{:032x}", xxh3_128(body))
}

fn read(path: &Path) -> io::Result<Option<Document>> {
    Ok(disk::found(fs::read(path))?.map(|body| Document { version: version_of(&body), body }))
}

fn lock_file(path: &Path) -> io::Result<File> {
    disk::make_folder_of(path)?;
    File::options().create(true).write(true).truncate(false).open(path)
}

#[async_trait]
impl Store for Folder {
    async fn load(&self, key: &str) -> Result<Option<Document>> {
        self.with(format!("{key}.json"), read).await
    }

    async fn swap(&self, key: &str, expected: Option<&str>, body: Vec<u8>) -> Result<Option<String>> {
        let expected = expected.map(str::to_owned);
        self.with(format!("{key}.json"), move |path| {
            let guard = lock_file(&path.with_extension("lock"))?;
            guard.lock()?;
            if read(path)?.map(|document| document.version) != expected {
                return Ok(None);
            }
            let draft = path.with_extension("new");
            let mut file = File::create(&draft)?;
            file.write_all(&body)?;
            file.sync_all()?;
            fs::rename(draft, path)?;
            disk::sync_name(path)?;
            Ok(Some(version_of(&body)))
        })
        .await
    }

    async fn lock(&self, key: &str) -> Result<Lock> {
        self.with(format!("{key}.lease"), |path| {
            let file = lock_file(path)?;
            // `is_locked` holds the lock for a moment, and a killed process takes a moment to let go.
            for _ in 0..20 {
                if disk::taken(file.try_lock())? {
                    return Ok(Lock::Held(Box::new(file)));
                }
                std::thread::sleep(Duration::from_millis(10));
            }
            Ok(Lock::Busy)
        })
        .await
    }

    async fn is_locked(&self, key: &str) -> Result<bool> {
        self.with(format!("{key}.lease"), |path| match disk::found(File::open(path))? {
            Some(file) => Ok(!disk::taken(file.try_lock_shared())?),
            None => Ok(false),
        })
        .await
    }
}
