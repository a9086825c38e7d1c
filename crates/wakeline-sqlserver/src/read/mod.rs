//! Reads changes and snapshots into batches.

pub mod capture;
mod history;
mod keyset;
mod merge;
mod rows;
mod shape;
pub mod snapshot;
pub mod track;

use serde::{Serialize, de::DeserializeOwned};
use wakeline_core::{Bookmark, Error, Gap, Position, Result, TableName};

/// The version of what bookmarks and chunks hold.
const FORMAT: u64 = 1;

fn to_stored(value: &impl Serialize) -> serde_json::Value {
    let mut stored = serde_json::to_value(value).expect("it is plain data");
    stored["format"] = FORMAT.into();
    stored
}

fn from_stored<T: DeserializeOwned>(stored: &serde_json::Value) -> Result<T> {
    let value = T::deserialize(stored).ok().filter(|_| stored["format"] == FORMAT);
    value.ok_or_else(|| {
        Error::failed("the checkpoint is not one that this version of Wakeline wrote for SQL Server")
            .with_fix("upgrade Wakeline, or give the pipeline a new name to start it afresh")
    })
}

fn bookmark(position: impl Into<Position>, state: &impl Serialize) -> Bookmark {
    Bookmark { position: position.into(), detail: to_stored(state) }
}

/// Something changed between reading the catalog and reading rows. A new reader sees it properly.
fn overtaken(table: &TableName) -> Error {
    Error::transient(format!("{table} was altered while it was being read"))
}

fn not_joined(table: &TableName) -> Error {
    Error::failed(format!("{table} is not part of the checkpoint")).with_fix("resync it")
}

/// One gap for all the tables that have lost changes, so that one resync mends them all.
fn report(gaps: Vec<Gap>) -> Result<()> {
    let combined = gaps.into_iter().reduce(|mut all, gap| {
        if !all.cause.contains(&gap.cause) {
            all.cause = format!("{}; {}", all.cause, gap.cause);
        }
        all.tables.extend(gap.tables);
        Gap { after: all.after.min(gap.after), until: all.until.max(gap.until), ..all }
    });
    combined.map_or(Ok(()), |gap| Err(gap.into()))
}

/// A gap after which the bookmark is of no use.
fn lost(cause: &str) -> Error {
    Gap { cause: cause.into(), tables: Vec::new(), after: None, until: None }.into()
}

const RESTORED: &str = "the database no longer has changes that were read from it: it was restored from a backup, or \
                        failed over to a replica that was behind";
