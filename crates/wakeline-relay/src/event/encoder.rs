//! Writes events. What depends only on a table or a commit is written once and then copied,
//! and nothing is allocated for a row.

use std::{collections::HashMap, io::Write, ops::Range, ptr, sync::Arc};

use jiff::Timestamp;
use wakeline_core::{
    Batch, Change, Commit, Op, Position, Row, Table, TableName, Value,
    value::{write_int, write_json, write_json_string},
};
use xxhash_rust::xxh3::xxh3_128;

use super::{Delivery, Encoded, Loss, Span};

/// Where the id lies in an event.
pub(super) const ID: Range<usize> = 7..39;
pub(super) const OP: usize = ID.end + 8;

pub struct Encoder {
    /// The start of `source`, up to the database's name.
    origin: Vec<u8>,
    /// Tells one pipeline's snapshots from another's.
    salt: Vec<u8>,
    layouts: HashMap<TableName, Arc<Layout>>,
    /// What an id is the hash of.
    identity: Vec<u8>,
}

/// The parts of an event that depend only on its table.
struct Layout {
    table: Arc<Table>,
    /// `,"name":` for each column.
    labels: Vec<Vec<u8>>,
    /// The start of `source`, up to the table's name.
    source: Vec<u8>,
    hash: [u8; 16],
}

/// The parts that depend only on its commit.
#[derive(Default)]
struct Stamp {
    fields: Vec<u8>,
    hash: [u8; 16],
}

fn field(out: &mut Vec<u8>, label: &str, text: &str) {
    out.extend_from_slice(label.as_bytes());
    write_json_string(out, text.as_bytes());
}

impl Encoder {
    /// `name` is the source's name in the configuration.
    pub fn new(connector: &str, name: &str, database: &str) -> Self {
        let mut origin = Vec::new();
        field(&mut origin, r#","source":{"connector":"#, connector);
        field(&mut origin, r#","name":"#, name);
        field(&mut origin, r#","db":"#, database);
        Self { origin, salt: Vec::new(), layouts: HashMap::new(), identity: Vec::new() }
    }

    pub(crate) fn with_salt(self, salt: &str) -> Self {
        Self { salt: salt.into(), ..self }
    }

    /// Appends a line for each change, as it is outside any pipeline: with no generation.
    pub fn write_lines(&mut self, batch: &Batch, out: &mut Vec<u8>) {
        self.write(batch, &Delivery::default(), out, |_| {});
    }

    pub(crate) fn encode(&mut self, delivery: &Delivery, into: &mut Encoded) {
        into.batch = delivery.batch.clone();
        into.lines.clear();
        into.spans.clear();
        self.write(&delivery.batch, delivery, &mut into.lines, |span| into.spans.push(span));
    }

    fn layout(&mut self, table: &Arc<Table>) -> Arc<Layout> {
        match self.layouts.get(&table.name) {
            Some(known) if Arc::ptr_eq(&known.table, table) || known.table == *table => known.clone(),
            _ => {
                let layout = Arc::new(Layout::new(table, &self.origin));
                self.layouts.insert(table.name.clone(), layout.clone());
                layout
            }
        }
    }

    fn write(&mut self, batch: &Batch, delivery: &Delivery, out: &mut Vec<u8>, mut written: impl FnMut(Span)) {
        let layouts: Vec<_> = batch.tables().iter().map(|table| self.layout(table)).collect();
        let mut generations = delivery.generations.clone();
        let end = format!("}},\"ts_ms\":{}}}\n", Timestamp::now().as_millisecond());
        let (mut stamp, mut stamped) = (Stamp::default(), None);

        for (index, change) in batch.changes().enumerate() {
            let layout = &layouts[change.table_index];
            let is_snapshot = change.op == Op::Read;
            if !stamped.is_some_and(|(commit, was)| ptr::eq(commit, change.commit) && was == is_snapshot) {
                stamp.set(change.commit, is_snapshot);
                stamped = Some((change.commit, is_snapshot));
            }
            if matches!(change.op, Op::Truncate | Op::Resync) {
                // A table has two entries in a batch that spans a change of its columns.
                let entries = generations.iter_mut().zip(batch.tables());
                entries.filter(|(_, table)| table.name == change.table.name).for_each(|(number, _)| *number += 1);
            }
            let generation = generations.get(change.table_index).copied();

            let start = out.len();
            out.extend_from_slice(br#"{"id":"00000000000000000000000000000000","op":"?","key":"#);
            out[start + OP] = letter(change.op);
            let key = layout.write_change(out, &change, delivery.loss.as_ref());
            // Without a key, a row's place can go to another row when its chunk is read again.
            let is_placed = is_snapshot && change.table.key.is_empty();
            let content = if is_placed { &out[key.start..] } else { &out[key.clone()] };
            let id = self.id(&change, layout, &stamp, generation.unwrap_or(0), content);
            write_hex(&mut out[start + ID.start..start + ID.end], &id.to_be_bytes());
            if let Some(Some(name)) = delivery.names.get(index) {
                field(out, r#","name":"#, name);
            }

            out.extend_from_slice(&layout.source);
            out.extend_from_slice(&stamp.fields);
            if let Some(generation) = generation {
                out.extend_from_slice(br#","generation":"#);
                write_int(out, generation);
            }
            out.extend_from_slice(end.as_bytes());
            written(Span { line: start..out.len(), key, table: change.table_index, op: change.op });
        }
    }

    /// Consumers store ids, so what goes into one must never change.
    #[inline]
    fn id(&mut self, change: &Change<'_>, layout: &Layout, stamp: &Stamp, generation: u64, content: &[u8]) -> u128 {
        let identity = &mut self.identity;
        identity.clear();
        identity.extend_from_slice(&layout.hash);
        // A chunk that is read again has another commit, yet its rows are the same events.
        match change.op {
            Op::Read => identity.extend_from_slice(&self.salt),
            _ => identity.extend_from_slice(&stamp.hash),
        }
        if matches!(change.op, Op::Read | Op::Truncate | Op::Resync) {
            identity.extend_from_slice(&generation.to_le_bytes());
        }
        if let Some(sequence) = change.sequence {
            identity.push(letter(change.op));
            identity.extend_from_slice(&sequence.to_le_bytes());
        }
        if change.sequence.is_none() || change.op == Op::Read {
            identity.extend_from_slice(content);
        }
        xxh3_128(identity)
    }
}

fn letter(op: Op) -> u8 {
    match op {
        Op::Insert => b'c',
        Op::Update => b'u',
        Op::Delete => b'd',
        Op::Read => b'r',
        Op::Truncate | Op::Resync => b't',
    }
}

#[inline]
pub(crate) fn write_hex(out: &mut [u8], bytes: &[u8]) {
    let digit = |nibble: u8| nibble + if nibble < 10 { b'0' } else { b'a' - 10 };
    for (pair, byte) in out.chunks_exact_mut(2).zip(bytes) {
        pair.copy_from_slice(&[digit(byte >> 4), digit(byte & 15)]);
    }
}

/// Ends a list whose items each began with a comma, from `start` on.
#[inline]
fn enclose(out: &mut Vec<u8>, start: usize, [open, close]: [u8; 2]) {
    match out.get_mut(start) {
        Some(comma) => *comma = open,
        None => out.push(open),
    }
    out.push(close);
}

impl Stamp {
    fn set(&mut self, commit: &Commit, is_snapshot: bool) {
        let out = &mut self.fields;
        out.clear();
        out.extend_from_slice(br#","ts_ms":"#);
        write_int(out, commit.time.as_millisecond());
        write!(out, r#","snapshot":"{is_snapshot}","commit_lsn":"{}""#, commit.position).expect("a vector grows");
        if let Some(context) = &commit.context {
            field(out, r#","context":"#, context);
        }

        let mut identity = [0; 19];
        identity[..8].copy_from_slice(&commit.stamp.to_le_bytes());
        match commit.position {
            Position::Wal(lsn) => identity[8..16].copy_from_slice(&lsn.to_le_bytes()),
            Position::Lsn(lsn) => identity[8..18].copy_from_slice(&lsn),
            Position::Version(version) => identity[8..16].copy_from_slice(&version.to_le_bytes()),
        }
        identity[18] = u8::from(matches!(commit.position, Position::Version(_)));
        self.hash = xxh3_128(&identity).to_le_bytes();
    }
}

impl Layout {
    fn new(table: &Arc<Table>, origin: &[u8]) -> Self {
        let label = |name: &str| {
            let mut label = Vec::new();
            field(&mut label, ",", name);
            label.push(b':');
            label
        };
        let mut source = origin.to_vec();
        field(&mut source, r#","schema":"#, &table.name.schema);
        field(&mut source, r#","table":"#, &table.name.table);
        Self {
            table: table.clone(),
            labels: table.columns.iter().map(|column| label(&column.name)).collect(),
            hash: xxh3_128(&source).to_le_bytes(),
            source,
        }
    }

    /// Writes from the value of `key` up to `source`, and returns where the key lies.
    #[inline]
    fn write_change(&self, out: &mut Vec<u8>, change: &Change<'_>, loss: Option<&Loss>) -> Range<usize> {
        let (start, all) = (out.len(), 0..self.labels.len());
        self.write_row(out, change.row().filter(|_| !self.table.key.is_empty()), self.table.key.iter().copied());
        let key = start..out.len();
        out.extend_from_slice(br#","before":"#);
        self.write_row(out, change.before, all.clone());
        out.extend_from_slice(br#","after":"#);
        self.write_row(out, change.after, all.clone());

        match change.after.filter(|_| change.op == Op::Update && change.knows_changed) {
            Some(after) => {
                out.extend_from_slice(br#","changed":"#);
                let start = out.len();
                for label in all.filter(|&column| after.is_changed(column)).map(|column| &self.labels[column]) {
                    out.extend_from_slice(&label[..label.len() - 1]);
                }
                enclose(out, start, *b"[]");
            }
            None => out.extend_from_slice(br#","changed":null"#),
        }
        match (change.op, loss) {
            (Op::Truncate, _) => out.extend_from_slice(br#","reason":"truncate""#),
            (Op::Resync, None) => out.extend_from_slice(br#","reason":"resync""#),
            (Op::Resync, Some(loss)) => {
                out.extend_from_slice(br#","reason":"gap","lost":"#);
                serde_json::to_writer(out, loss).expect("a loss is plain data");
            }
            _ => {}
        }
        key
    }

    #[inline]
    fn write_row(&self, out: &mut Vec<u8>, row: Option<Row<'_>>, columns: impl Iterator<Item = usize>) {
        let Some(row) = row else { return out.extend_from_slice(b"null") };
        let start = out.len();
        for column in columns {
            match row.value(column) {
                Value::Absent => {}
                Value::Null => {
                    out.extend_from_slice(&self.labels[column]);
                    out.extend_from_slice(b"null");
                }
                Value::Text(text) => {
                    out.extend_from_slice(&self.labels[column]);
                    write_json(out, &self.table.columns[column].kind, text);
                }
            }
        }
        enclose(out, start, *b"{}");
    }
}
