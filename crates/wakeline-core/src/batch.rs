//! Changes on their way from a source to a sink.
//!
//! All the values of a batch lie in one buffer, as the canonical text of their [`ColumnType`]: an
//! engine converts each once, straight from the wire, and any number of pipelines share the result.
//!
//! [`ColumnType`]: crate::ColumnType

use std::sync::Arc;

use jiff::Timestamp;

use crate::{Position, Table};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Op {
    Insert,
    /// The key stayed the same: a key change is a delete and an insert.
    Update,
    Delete,
    /// A snapshot row.
    Read,
    /// The table was emptied.
    Truncate,
    /// Rows changed in a way that left no change rows, so the table needs a new snapshot.
    Resync,
}

/// A source transaction. A snapshot has one too, which says when its rows were read.
#[derive(Debug, Clone, PartialEq)]
pub struct Commit {
    pub position: Position,
    pub time: Timestamp,
    /// Tells this commit from one that took the same position in another history, as after a restore.
    pub stamp: u64,
    /// What the writer tagged the transaction with.
    pub context: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Value<'a> {
    /// The server did not record it.
    Absent,
    Null,
    /// Canonical text, in valid UTF-8.
    Text(&'a [u8]),
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum State {
    Absent,
    Null,
    Text,
}

#[derive(Debug, Clone, Copy)]
struct Cell {
    start: u32,
    end: u32,
    state: State,
    changed: bool,
}

/// Names a row that was pushed into a batch.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct RowId(u32);

/// A change as an engine pushes it. It belongs to the commit pushed last.
#[derive(Debug, Clone, Copy)]
pub struct Entry {
    pub op: Op,
    /// From [`Batch::add_table`].
    pub table: usize,
    /// Tells the change from the others of its table and commit, and is the same on every read.
    /// `None` where the key does that: snapshot rows of a keyed table, and tracked changes.
    pub sequence: Option<u128>,
    pub before: Option<RowId>,
    pub after: Option<RowId>,
    /// Whether [`Batch::mark_changed`] has told which columns an update changed.
    pub knows_changed: bool,
}

/// A change would take a batch past [`Batch::MAX_TEXT`].
#[derive(Debug, PartialEq)]
pub struct TooLarge;

impl TooLarge {
    /// Follows "column … holds".
    pub const WHAT: &str = "a value that takes its change past the limit of 1.5 GB of text";
}

/// Changes in commit order. An engine ends a batch once [`Batch::is_full`].
#[derive(Debug, Default)]
pub struct Batch {
    tables: Vec<Arc<Table>>,
    commits: Vec<Commit>,
    entries: Vec<(Entry, u32)>,
    cells: Vec<Cell>,
    text: Vec<u8>,
}

impl Batch {
    const FULL_BYTES: usize = 1 << 20;
    /// The most text that an engine may push. A copy, in which no value is shared, still fits 32-bit offsets.
    pub const MAX_TEXT: usize = 1536 << 20;

    /// Returns the index that entries name `table` by.
    pub fn add_table(&mut self, table: &Arc<Table>) -> usize {
        self.tables.iter().rposition(|known| Arc::ptr_eq(known, table)).unwrap_or_else(|| {
            self.tables.push(table.clone());
            self.tables.len() - 1
        })
    }

    pub fn push_commit(&mut self, commit: Commit) {
        self.commits.push(commit);
    }

    pub fn last_commit(&self) -> Option<&Commit> {
        self.commits.last()
    }

    /// Starts a row. The caller then pushes one value for each of its table's columns.
    pub fn start_row(&self) -> RowId {
        RowId(self.cells.len() as u32)
    }

    #[inline]
    fn push_cell(&mut self, start: usize, state: State) {
        self.cells.push(Cell { start: start as u32, end: self.text.len() as u32, state, changed: false });
    }

    #[inline]
    pub fn push_value(&mut self, value: Value<'_>) {
        let start = self.text.len();
        let state = match value {
            Value::Absent => State::Absent,
            Value::Null => State::Null,
            Value::Text(text) => {
                self.text.extend_from_slice(text);
                State::Text
            }
        };
        self.push_cell(start, state);
    }

    /// Pushes the value whose canonical text `write` appends.
    #[inline]
    pub fn push_with<E: From<TooLarge>>(&mut self, write: impl FnOnce(&mut Vec<u8>) -> Result<(), E>) -> Result<(), E> {
        let start = self.text.len();
        write(&mut self.text)?;
        if self.text.len() > Self::MAX_TEXT {
            self.text.truncate(start);
            return Err(TooLarge.into());
        }
        self.push_cell(start, State::Text);
        Ok(())
    }

    /// Gives `column` of row `to` the value that it has in row `from`, without copying its text.
    pub fn share_value(&mut self, column: usize, from: RowId, to: RowId) {
        self.cells[to.0 as usize + column] = Cell { changed: false, ..self.cells[from.0 as usize + column] };
    }

    pub fn mark_changed(&mut self, after: RowId, column: usize) {
        self.cells[after.0 as usize + column].changed = true;
    }

    /// # Panics
    /// If no commit has been pushed.
    pub fn push(&mut self, entry: Entry) {
        let commit = self.commits.len().checked_sub(1).expect("a change follows its commit");
        self.entries.push((entry, commit as u32));
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The memory that the contents take.
    pub fn bytes(&self) -> usize {
        self.text.len() + size_of_val(&*self.cells) + size_of_val(&*self.entries) + size_of_val(&*self.commits)
    }

    pub fn is_full(&self, max_changes: usize) -> bool {
        self.len() >= max_changes || self.bytes() >= Self::FULL_BYTES
    }

    pub fn tables(&self) -> &[Arc<Table>] {
        &self.tables
    }

    pub fn changes(&self) -> impl ExactSizeIterator<Item = Change<'_>> {
        (0..self.len()).map(|index| self.change(index))
    }

    #[inline]
    pub fn change(&self, index: usize) -> Change<'_> {
        let (entry, commit) = &self.entries[index];
        let table = &self.tables[entry.table];
        let row = |row| self.row(row, table.columns.len());
        Change {
            op: entry.op,
            table,
            table_index: entry.table,
            commit: &self.commits[*commit as usize],
            sequence: entry.sequence,
            before: entry.before.map(row),
            after: entry.after.map(row),
            knows_changed: entry.knows_changed,
        }
    }

    #[inline]
    pub fn row(&self, RowId(first): RowId, columns: usize) -> Row<'_> {
        Row { cells: &self.cells[first as usize..][..columns], text: &self.text }
    }

    /// Copies a change of another batch, with its table and commit.
    pub fn push_change(&mut self, change: &Change<'_>) {
        if self.last_commit() != Some(change.commit) {
            self.push_commit(change.commit.clone());
        }
        let table = self.add_table(change.table);
        let mut copy = |row: Row<'_>| {
            let copy = self.start_row();
            for column in 0..row.cells.len() {
                self.push_value(row.value(column));
                if row.is_changed(column) {
                    self.mark_changed(copy, column);
                }
            }
            copy
        };
        let (before, after) = (change.before.map(&mut copy), change.after.map(&mut copy));
        let Change { op, sequence, knows_changed, .. } = *change;
        self.push(Entry { op, table, sequence, before, after, knows_changed });
    }
}

/// A view of one change. See [`Entry`] for the fields.
#[derive(Debug, Clone, Copy)]
pub struct Change<'a> {
    pub op: Op,
    pub table: &'a Arc<Table>,
    /// The place of `table` in [`Batch::tables`].
    pub table_index: usize,
    pub commit: &'a Commit,
    pub sequence: Option<u128>,
    pub before: Option<Row<'a>>,
    pub after: Option<Row<'a>>,
    pub knows_changed: bool,
}

impl<'a> Change<'a> {
    /// The row that holds the key.
    pub fn row(&self) -> Option<Row<'a>> {
        self.after.or(self.before)
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Row<'a> {
    cells: &'a [Cell],
    text: &'a [u8],
}

impl<'a> Row<'a> {
    #[inline]
    pub fn value(&self, column: usize) -> Value<'a> {
        let cell = self.cells[column];
        match cell.state {
            State::Absent => Value::Absent,
            State::Null => Value::Null,
            State::Text => Value::Text(&self.text[cell.start as usize..cell.end as usize]),
        }
    }

    /// On the after row of an update: whether the update changed `column`.
    #[inline]
    pub fn is_changed(&self, column: usize) -> bool {
        self.cells[column].changed
    }
}

/// Tests an `__$update_mask`, in which ordinal 1 is the lowest bit of the last byte.
#[inline]
pub fn is_bit_set(mask: &[u8], ordinal: usize) -> bool {
    let bit = ordinal - 1;
    mask.len().checked_sub(1 + bit / 8).is_some_and(|byte| mask[byte] >> (bit % 8) & 1 == 1)
}

#[test]
fn text_past_the_limit_is_refused() {
    // Zeroed memory costs nothing until it is touched.
    let push = |length| {
        Batch::default().push_with(|out| {
            *out = vec![0; length];
            Ok(())
        })
    };
    assert_eq!([Batch::MAX_TEXT, Batch::MAX_TEXT + 1].map(push), [Ok(()), Err(TooLarge)]);
}
