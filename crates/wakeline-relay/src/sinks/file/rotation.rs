//! Finished files, beside the one that is being written.
//!
//! Invariant: a finished file's events are under exactly one of these names, and it gets the last only when whole.
//! 1. `out.jsonl`, until a checkpoint says that it is finished.
//! 2. `.out.TIME-N.jsonl.plain`, while it is compressed into `.out.TIME-N.jsonl.packed`.
//! 3. That name, once the plain one is deleted.
//! 4. `out.TIME-N.jsonl`, with `.gz` if it went through steps 2 and 3. Whoever takes it away may keep it.

use std::{
    fs::{self, File},
    io::{self, BufReader, BufWriter},
    path::{Path, PathBuf},
    time::Duration,
};

use jiff::Timestamp;
use wakeline_core::{Error, Result};

use crate::{PipelineSettings, disk, sinks::Compression};

#[derive(Clone)]
pub(super) struct Rotation {
    pub size: Option<u64>,
    pub every: Option<Duration>,
    compression: Option<Compression>,
    path: PathBuf,
    /// The file's name, cut before its extension.
    stem: String,
    extension: String,
}

impl Rotation {
    pub fn new(path: &Path, settings: &PipelineSettings) -> Result<Self> {
        let (size, every) = (settings.rotate_size.map(|size| size.as_u64()), settings.rotate_every);
        if settings.compression.is_some() && size.is_none() && every.is_none() {
            return Err(Error::usage("only finished files are compressed, and this one is never finished")
                .with_fix("set `rotate_size` or `rotate_every`"));
        }
        let stem = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let extension = path.extension().map(|extension| format!(".{}", extension.display())).unwrap_or_default();
        Ok(Self { size, every, compression: settings.compression, path: path.to_owned(), stem, extension })
    }

    /// Names sort in the order of their events.
    pub fn name(&self, began: Timestamp, number: u64) -> String {
        format!("{}.{}-{number:08}{}", self.stem, began.strftime("%Y%m%dT%H%M%SZ"), self.extension)
    }

    fn is_ours(&self, name: &str) -> bool {
        let middle = name.strip_prefix(&self.stem).and_then(|rest| rest.strip_suffix(&self.extension));
        let shape = |middle: &str| middle.replace(|c: char| c.is_ascii_digit(), "0");
        middle.is_some_and(|middle| shape(middle) == ".00000000T000000Z-00000000")
    }

    fn hidden(&self, name: &str, step: &str) -> PathBuf {
        self.path.with_file_name(format!(".{name}.{step}"))
    }

    /// Takes the file that is being written to step 2, or straight to step 4.
    pub fn retire(&self, name: &str) -> io::Result<()> {
        let to = if self.compression.is_some() { self.hidden(name, "plain") } else { self.path.with_file_name(name) };
        if to.exists() {
            return Err(io::Error::new(io::ErrorKind::AlreadyExists, format!("{} is in the way", to.display())));
        }
        fs::rename(&self.path, to)?;
        disk::sync_name(&self.path)
    }

    /// The finished files at every step, in order: each one's name at step 4 without `.gz`, and its present name.
    pub fn list(&self) -> io::Result<Vec<(String, String)>> {
        let mut files = Vec::new();
        for entry in fs::read_dir(disk::folder_of(&self.path))? {
            let present = entry?.file_name().to_string_lossy().into_owned();
            let hidden = || present.strip_suffix(".plain").or(present.strip_suffix(".packed"))?.strip_prefix('.');
            let mut names = [Some(&*present), present.strip_suffix(Compression::Gzip.suffix()), hidden()].into_iter();
            if let Some(name) = names.find_map(|name| name.filter(|name| self.is_ours(name))) {
                files.push((name.to_owned(), present.clone()));
            }
        }
        // While a file is being compressed, its plain form is the whole one.
        files.sort_by_key(|(name, present)| (name.clone(), !present.ends_with(".plain")));
        files.dedup_by(|later, first| later.0 == first.0);
        Ok(files)
    }

    /// Takes every file at step 2 or 3 to step 4.
    pub fn publish(&self) -> io::Result<()> {
        let compression = Compression::Gzip;
        for (name, present) in self.list()? {
            let (plain, packed) = (self.hidden(&name, "plain"), self.hidden(&name, "packed"));
            let present = self.path.with_file_name(present);
            if present == plain {
                let file = File::create(&packed)?;
                compression.compress(BufReader::with_capacity(1 << 16, File::open(&plain)?), BufWriter::new(&file))?;
                file.sync_all()?;
                disk::sync_name(&packed)?;
                fs::remove_file(&plain)?;
            }
            if present == plain || present == packed {
                fs::rename(&packed, self.path.with_file_name(name + compression.suffix()))?;
                disk::sync_name(&packed)?;
            }
        }
        Ok(())
    }
}
