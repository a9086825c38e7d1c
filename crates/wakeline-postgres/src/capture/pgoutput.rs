//! The messages of the `pgoutput` plugin, protocol version 1. Values borrow from the message.

use serde::Serialize;

use crate::{
    lsn::Lsn,
    values::EPOCH_MICROS,
    wire::{Input, Malformed},
};

/// What the replication stream wraps messages in.
#[derive(Debug, PartialEq)]
pub enum Envelope<'a> {
    Data { lsn: Lsn, message: &'a [u8] },
    Keepalive { lsn: Lsn, wants_reply: bool },
}

impl<'a> Envelope<'a> {
    #[inline]
    pub fn open(frame: &'a [u8]) -> Result<Self, Malformed> {
        let mut input = Input(frame);
        let (kind, lsn, _time_or_end) = (input.u8()?, Lsn(input.u64()?), input.u64()?);
        match kind {
            b'w' => input.take(8).map(|_time| Self::Data { lsn, message: input.0 }),
            b'k' => Ok(Self::Keepalive { lsn, wants_reply: input.u8()? == 1 }),
            _ => Err(Malformed("an unknown replication frame")),
        }
    }
}

#[derive(Debug, PartialEq)]
pub enum Message<'a> {
    Begin {
        commit_lsn: Lsn,
        commit_time: i64,
        xid: u32,
    },
    Commit {
        end_lsn: Lsn,
    },
    Relation {
        id: u32,
        relation: Relation,
    },
    Row {
        relation: u32,
        change: RowChange<'a>,
    },
    Truncate {
        relations: Vec<u32>,
    },
    /// From `pg_logical_emit_message`, inside a transaction.
    Note {
        prefix: String,
        content: &'a [u8],
    },
    Other,
}

#[derive(Debug, PartialEq)]
pub struct Relation {
    pub schema: String,
    pub name: String,
    pub columns: Vec<RelationColumn>,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct RelationColumn {
    pub name: String,
    pub type_id: u32,
    pub typmod: i32,
}

/// An insert has only `new`, and a delete only `old`. An update lacks `old` if the replica identity did not change.
#[derive(Debug, PartialEq)]
pub struct RowChange<'a> {
    pub is_insert: bool,
    pub old: Option<Vec<Datum<'a>>>,
    /// Whether `old` has every column, not just those of the key.
    pub old_is_whole: bool,
    pub new: Option<Vec<Datum<'a>>>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Datum<'a> {
    Null,
    /// A value stored out of line that the update left alone.
    Unchanged,
    Value(&'a [u8]),
}

pub fn parse(data: &[u8]) -> Result<Message<'_>, Malformed> {
    let mut input = Input(data);
    Ok(match input.u8()? {
        b'B' => Message::Begin {
            commit_lsn: Lsn(input.u64()?),
            commit_time: input.i64()?.saturating_add(EPOCH_MICROS),
            xid: input.u32()?,
        },
        b'C' => {
            input.take(9)?;
            Message::Commit { end_lsn: Lsn(input.u64()?) }
        }
        b'R' => {
            let (id, schema, name, _identity) = (input.u32()?, input.text()?, input.text()?, input.u8()?);
            let columns = (0..input.u16()?).map(|_| {
                let _flags = input.u8()?;
                Ok(RelationColumn { name: input.text()?, type_id: input.u32()?, typmod: input.i32()? })
            });
            Message::Relation {
                id,
                relation: Relation { schema, name, columns: columns.collect::<Result<_, Malformed>>()? },
            }
        }
        kind @ (b'I' | b'U' | b'D') => {
            let relation = input.u32()?;
            let mut change = RowChange { is_insert: kind == b'I', old: None, old_is_whole: false, new: None };
            while let Ok(image) = input.u8() {
                change.old_is_whole |= image == b'O';
                *(if image == b'N' { &mut change.new } else { &mut change.old }) = Some(tuple(&mut input)?);
            }
            let is_whole =
                if kind == b'D' { change.old.is_some() && change.new.is_none() } else { change.new.is_some() };
            if !is_whole {
                return Err(Malformed("a change without its row"));
            }
            if let (Some(old), Some(new)) = (&change.old, &mut change.new) {
                for (old, new) in old.iter().zip(new).filter(|(_, new)| **new == Datum::Unchanged) {
                    *new = *old;
                }
            }
            Message::Row { relation, change }
        }
        b'T' => {
            let (count, _options) = (input.u32()?, input.u8()?);
            Message::Truncate { relations: (0..count).map(|_| input.u32()).collect::<Result<_, Malformed>>()? }
        }
        b'M' if input.u8()? == 1 => {
            input.take(8)?;
            Message::Note { prefix: input.text()?, content: input.value()?.0 }
        }
        b'M' | b'O' | b'Y' => Message::Other,
        _ => return Err(Malformed("an unknown logical replication message")),
    })
}

fn tuple<'a>(input: &mut Input<'a>) -> Result<Vec<Datum<'a>>, Malformed> {
    let count = usize::from(input.u16()?);
    let mut tuple = Vec::with_capacity(count);
    for _ in 0..count {
        tuple.push(match input.u8()? {
            b'n' => Datum::Null,
            b'u' => Datum::Unchanged,
            b't' | b'b' => Datum::Value(input.value()?.0),
            _ => return Err(Malformed("an unknown kind of value")),
        });
    }
    Ok(tuple)
}
