//! A stretch of history in memory, whether capture has just stored it or a reader has fetched it.

use std::sync::Arc;

use serde::Deserialize;

use crate::{
    instance::{Instance, Transaction},
    lsn::{Cursor, Lsn},
};

/// Every change of some instances, from a known place up to and including `end`.
#[derive(Debug, Default)]
pub struct Segment {
    pub transactions: Vec<Transaction>,
    pub parts: Vec<Part>,
    pub resets: Vec<Reset>,
    pub end: Cursor,
}

/// One instance's change rows in order, in binary `COPY` form: the meta columns, then the stored ones.
#[derive(Debug)]
pub struct Part {
    pub instance: Arc<Instance>,
    pub rows: Vec<u8>,
}

/// A place where a table changed without change rows.
#[derive(Debug, Deserialize)]
pub struct Reset {
    pub instance: i32,
    pub at: Cursor,
    pub kind: ResetKind,
    pub cause: String,
    pub after_lsn: Option<Lsn>,
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ResetKind {
    Truncate,
    #[serde(alias = "reshape")]
    Resync,
    Gap,
}

impl Segment {
    pub fn bytes(&self) -> usize {
        self.parts.iter().map(|part| part.rows.capacity()).sum::<usize>() + size_of_val(&*self.transactions)
    }
}
