//! Reads back all the events that the file and its finished predecessors hold.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read},
    path::{Path, PathBuf},
};

use futures::{StreamExt, stream};
use tokio::sync::mpsc;
use wakeline_core::Result;

use super::rotation::Rotation;
use crate::{
    disk,
    sinks::{Compression, Content, Contents},
};

const BLOCK: usize = 1 << 20;

pub(super) fn contents(path: PathBuf, rotation: Rotation) -> Contents {
    let (sender, mut receiver) = mpsc::channel(2);
    tokio::task::spawn_blocking(move || {
        if let Err(error) = read_all(&path, &rotation, &sender) {
            sender.blocking_send(Err(disk::at(&path)(error))).ok();
        }
    });
    stream::poll_fn(move |context| receiver.poll_recv(context)).boxed()
}

fn read_all(path: &Path, rotation: &Rotation, sender: &mpsc::Sender<Result<Content>>) -> io::Result<()> {
    let mut last = String::new();
    loop {
        // Opened before the listing, so that a rotation in between cannot hide it.
        let current = disk::found(File::open(path))?;
        let mut finished = rotation.list()?;
        finished.retain(|(name, _)| *name > last);
        if finished.is_empty() {
            return current.map_or(Ok(()), |file| read_lines(file, sender));
        }
        for (name, present) in finished {
            let Some(file) = disk::found(File::open(path.with_file_name(&present)))? else { break };
            match present == name || present.ends_with(".plain") {
                true => read_lines(file, sender)?,
                false => read_lines(Compression::Gzip.decompress(file), sender)?,
            }
            last = name;
        }
    }
}

fn read_lines(file: impl Read, sender: &mpsc::Sender<Result<Content>>) -> io::Result<()> {
    let mut reader = BufReader::new(file);
    loop {
        let mut lines = Vec::with_capacity(BLOCK + BLOCK / 8);
        if (&mut reader).take(BLOCK as u64).read_to_end(&mut lines)? == 0 {
            return Ok(());
        }
        reader.read_until(b'\n', &mut lines)?;
        // An unfinished line is still being written.
        let is_end = !lines.ends_with(b"\n");
        lines.truncate(lines.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1));
        sender.blocking_send(Ok(Content::Lines(lines))).map_err(|_| io::ErrorKind::BrokenPipe)?;
        if is_end {
            return Ok(());
        }
    }
}
