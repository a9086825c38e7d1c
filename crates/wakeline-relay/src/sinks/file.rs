//! JSON Lines in a local file, exactly once.
//!
//! Invariant: the file's first `length` bytes, as the checkpoint has it, are durable and hold exactly the events
//! behind the checkpoint. Events are appended at once; a flush syncs the file, and then the checkpoint moves.
//! A crash in between leaves a tail, which the next start cuts off and writes again.
//!
//! Nothing else is ever cut: a tail must follow a run that did not end cleanly, and consist of events.
//! The file is locked while it is open, so a stale copy of the pipeline and its successor never both write.

use std::{
    fs::{self, File, Metadata},
    io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write},
    path::{Path, PathBuf},
    sync::Arc,
};

use async_trait::async_trait;
use serde::{Deserialize, Serialize, de::IgnoredAny};
use wakeline_core::{Error, Result};
use xxhash_rust::xxh3::xxh3_64;

use super::{Destination, Outcome, Receipt, Resume, Sink};
use crate::{disk, event::Events};

/// How many of the last bytes tell this file from another.
const ENDING: usize = 1024;

/// A write this small goes to the page cache sooner than another thread could be woken for it.
const INLINE_WRITE: usize = 64 << 10;

pub(super) struct FileDestination {
    path: PathBuf,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct State {
    length: u64,
    /// The hash of the last bytes.
    ending: String,
}

struct Opened {
    path: PathBuf,
    file: File,
}

struct FileSink {
    opened: Arc<Opened>,
    length: u64,
    ending: Vec<u8>,
}

impl FileDestination {
    pub fn new(path: PathBuf) -> Self {
        Self { path }
    }
}

#[async_trait]
impl Destination for FileDestination {
    async fn open(&self, resume: Resume) -> Result<Box<dyn Sink>> {
        let path = self.path.clone();
        Ok(Box::new(disk::blocking(move || FileSink::open(path, &resume)).await?))
    }
}

fn hash(ending: &[u8]) -> String {
    format!("{:016x}", xxh3_64(ending))
}

impl Opened {
    fn new(path: &Path) -> Result<Self> {
        let open = || {
            disk::make_folder_of(path)?;
            let file = File::options().create(true).read(true).append(true).open(path)?;
            disk::sync_name(path)?;
            Ok((file.metadata()?.is_file(), disk::taken(file.try_lock())?, file))
        };
        match open().map_err(disk::at(path))? {
            (false, ..) => Err(Error::usage(format!("{} is not a regular file", path.display()))
                .with_fix("for a pipe or a device, use sink = \"stdout:\" and redirect it")),
            (_, false, _) => Err(Error::transient(format!("another pipeline is writing {}", path.display()))
                .with_fix("give each pipeline a file of its own")),
            (.., file) => Ok(Self { path: path.to_owned(), file }),
        }
    }

    fn ending_at(&self, length: u64) -> io::Result<Vec<u8>> {
        let mut ending = vec![0; length.min(ENDING as u64) as usize];
        (&self.file).seek(SeekFrom::Start(length - ending.len() as u64))?;
        (&self.file).read_exact(&mut ending)?;
        Ok(ending)
    }

    /// Whether all from `start` on is what a crash can leave: events, the start of one, or blocks never written.
    fn has_only_events_from(&self, start: u64) -> io::Result<bool> {
        #[derive(Deserialize)]
        struct Envelope {
            #[serde(rename = "op")]
            _op: IgnoredAny,
            #[serde(rename = "source")]
            _source: IgnoredAny,
        }
        (&self.file).seek(SeekFrom::Start(start))?;
        let (mut reader, mut line) = (BufReader::with_capacity(1 << 16, &self.file), Vec::new());
        while reader.read_until(b'\n', &mut line)? > 0 {
            let begins_well = line.iter().zip(br#"{"id":""#).all(|(found, expected)| found == expected);
            let is_event = begins_well && (!line.ends_with(b"\n") || serde_json::from_slice::<Envelope>(&line).is_ok());
            if !is_event && !line.contains(&0) {
                return Ok(false);
            }
            line.clear();
        }
        Ok(true)
    }

    /// Takes the file back to the checkpoint, or says why that cannot be done.
    fn recover(&self, state: Option<&State>, is_clean: bool) -> io::Result<Option<String>> {
        let found = self.file.metadata()?.len();
        let Some(&State { length, ref ending }) = state else {
            return Ok(
                (found > 0).then(|| format!("has {found} bytes that the pipeline's checkpoint knows nothing of"))
            );
        };
        Ok(if found < length {
            Some(format!("was truncated, moved or deleted: it has {found} of the {length} bytes that were delivered"))
        } else if hash(&self.ending_at(length)?) != *ending {
            Some("was replaced or edited: it does not hold the last event that was delivered".to_owned())
        } else if found > length && (is_clean || !self.has_only_events_from(length)?) {
            Some(format!("was appended to by something else, after byte {length}"))
        } else {
            if found > length {
                self.file.set_len(length)?;
            }
            None
        })
    }

    fn append(&self, bytes: &[u8]) -> Result<()> {
        (&self.file).write_all(bytes).map_err(disk::at(&self.path))
    }

    /// Whether the path still names this file, with `length` bytes in it.
    fn is_intact(&self, length: u64) -> io::Result<bool> {
        let ours = self.file.metadata()?;
        Ok(ours.len() == length && disk::found(fs::metadata(&self.path))?.is_some_and(|named| is_same(&named, &ours)))
    }
}

#[cfg(unix)]
fn is_same(a: &Metadata, b: &Metadata) -> bool {
    use std::os::unix::fs::MetadataExt;
    (a.dev(), a.ino()) == (b.dev(), b.ino())
}

#[cfg(not(unix))]
fn is_same(a: &Metadata, b: &Metadata) -> bool {
    a.len() == b.len()
}

fn damaged(path: &Path, what: &str, pipeline: &str) -> Error {
    Error::failed(format!("{} {what}", path.display())).with_fix(format!(
        "put it back as it was, or run `wakeline resync {pipeline}` to append a new snapshot to whatever is there"
    ))
}

impl FileSink {
    fn open(path: PathBuf, resume: &Resume) -> Result<Self> {
        let opened = Opened::new(&path)?;
        let state = State::deserialize(&resume.state["file"]).ok();
        let damage = opened.recover(state.as_ref(), resume.is_clean).map_err(disk::at(&path))?;
        if let Some(what) = damage.filter(|_| !resume.is_resync) {
            return Err(damaged(&path, &what, &resume.pipeline));
        }
        let length = opened.file.metadata().map_err(disk::at(&path))?.len();
        let ending = opened.ending_at(length).map_err(disk::at(&path))?;
        let mut sink = Self { opened: Arc::new(opened), length, ending };
        if sink.ending.last().is_some_and(|&last| last != b'\n') {
            sink.opened.append(b"\n")?;
            sink.count(b"\n");
        }
        Ok(sink)
    }

    fn count(&mut self, written: &[u8]) {
        self.length += written.len() as u64;
        self.ending.extend_from_slice(&written[written.len().saturating_sub(ENDING)..]);
        self.ending.drain(..self.ending.len().saturating_sub(ENDING));
    }
}

#[async_trait]
impl Sink for FileSink {
    async fn send(&mut self, events: Events) -> Result<Outcome> {
        self.count(events.lines());
        if events.lines().len() <= INLINE_WRITE {
            self.opened.append(events.lines())?;
        } else {
            let opened = self.opened.clone();
            disk::blocking(move || opened.append(events.lines())).await?;
        }
        Ok(Outcome::Taken)
    }

    async fn flush(&mut self, _: &str) -> Result<Receipt> {
        let opened = self.opened.clone();
        if !opened.is_intact(self.length).map_err(disk::at(&opened.path))? {
            // Opening it again finds out what happened.
            return Err(Error::transient(format!("{} was changed by something else", opened.path.display())));
        }
        let state = State { length: self.length, ending: hash(&self.ending) };
        Ok(Box::pin(disk::blocking(move || {
            opened.file.sync_data().map_err(disk::at(&opened.path))?;
            Ok(serde_json::json!({ "file": state }))
        })))
    }
}
