//! Changes as consumers see them: one JSON object each.

mod encoder;

use std::{ops::Range, sync::Arc};

pub use encoder::Encoder;
pub(crate) use encoder::write_hex;
use serde::{Deserialize, Serialize};
use wakeline_core::{Batch, Op, Position, Table, value::write_json_string};

/// A batch, with what the pipeline adds to its events.
#[derive(Debug, Default)]
pub(crate) struct Delivery {
    pub batch: Arc<Batch>,
    /// Where each of the batch's tables stands before it. Each `t` in the batch adds one.
    pub generations: Vec<u64>,
    /// What the batch's `Op::Resync` stands for, if it follows a gap.
    pub loss: Option<Loss>,
    pub is_chunk: bool,
    /// What rules have named each change. Empty if there are none.
    pub names: Vec<Option<Arc<str>>>,
}

/// Changes that will never be delivered.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Loss {
    pub after: Position,
    pub until: Option<Position>,
    pub cause: String,
}

/// A batch and its JSON Lines. The writer uses the buffers again once no sink holds them.
#[derive(Debug, Default)]
pub(crate) struct Encoded {
    pub batch: Arc<Batch>,
    lines: Vec<u8>,
    spans: Vec<Span>,
}

#[derive(Debug)]
struct Span {
    line: Range<usize>,
    key: Range<usize>,
    table: usize,
    op: Op,
}

/// Events in the order of delivery. Cloning and slicing copy nothing.
#[derive(Debug, Clone)]
pub struct Events {
    encoded: Arc<Encoded>,
    range: Range<usize>,
}

#[derive(Debug, Clone, Copy)]
pub struct Event<'a> {
    /// The whole object, with no line end.
    pub json: &'a [u8],
    /// The JSON object of the key. `None` for a `t`, and where the table has no key.
    pub key: Option<&'a [u8]>,
    pub table: &'a Table,
    /// `Truncate` and `Resync` are both a `t`.
    pub op: Op,
}

impl<'a> Event<'a> {
    /// 32 hexadecimal digits.
    pub fn id(&self) -> &'a str {
        str::from_utf8(&self.json[encoder::ID]).expect("an id is ASCII")
    }

    /// Its `op` field.
    pub fn op_letter(&self) -> &'a str {
        str::from_utf8(&self.json[encoder::OP..=encoder::OP]).expect("an op is ASCII")
    }
}

impl Events {
    pub(crate) fn new(encoded: Arc<Encoded>) -> Self {
        Self { range: 0..encoded.batch.len(), encoded }
    }

    pub fn len(&self) -> usize {
        self.range.len()
    }

    pub fn is_empty(&self) -> bool {
        self.range.is_empty()
    }

    pub fn slice(&self, range: Range<usize>) -> Self {
        assert!(range.end <= self.len(), "a slice lies within its events");
        Self { encoded: self.encoded.clone(), range: self.range.start + range.start..self.range.start + range.end }
    }

    /// All of them as JSON Lines.
    pub fn lines(&self) -> &[u8] {
        let spans = &self.encoded.spans[self.range.clone()];
        spans
            .first()
            .zip(spans.last())
            .map_or(&[], |(first, last)| &self.encoded.lines[first.line.start..last.line.end])
    }

    pub fn get(&self, index: usize) -> Event<'_> {
        let Encoded { batch, lines, spans } = &*self.encoded;
        let span = &spans[self.range.clone()][index];
        Event {
            json: &lines[span.line.start..span.line.end - 1],
            key: Some(&lines[span.key.clone()]).filter(|key| *key != b"null"),
            table: &batch.tables()[span.table],
            op: span.op,
        }
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = Event<'_>> {
        (0..self.len()).map(|index| self.get(index))
    }

    /// One event, with the reason that it was refused as a last field.
    pub(crate) fn dead_letter(&self, index: usize, reason: &str) -> Self {
        let span = &self.encoded.spans[self.range.start + index];
        let mut lines = self.encoded.lines[span.line.start..span.line.end - 2].to_vec();
        lines.extend_from_slice(br#","refused":"#);
        write_json_string(&mut lines, reason.as_bytes());
        lines.extend_from_slice(b"}\n");
        let key = span.key.start - span.line.start..span.key.end - span.line.start;
        let spans = vec![Span { line: 0..lines.len(), key, ..*span }];
        Self { encoded: Arc::new(Encoded { batch: self.encoded.batch.clone(), lines, spans }), range: 0..1 }
    }

    /// The batch that they came from, and their places in it.
    pub fn rows(&self) -> (&Batch, Range<usize>) {
        (&self.encoded.batch, self.range.clone())
    }
}
