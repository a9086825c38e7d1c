//! Decodes rows from the wire straight into a batch.

use std::sync::Arc;

use wakeline_core::{Batch, Error, Result, RowId, Table, TooLarge, Value};

use crate::driver::{Cell, Cells, Connection, Unwritable};

/// One of the values in front of a row's own, which say what the row is.
#[derive(Default, Clone)]
pub struct Head {
    /// A number, or a time as milliseconds since 1970 on the server's clock.
    pub int: Option<i64>,
    pub bytes: Vec<u8>,
}

pub struct Rows {
    pub batch: Batch,
    pub table: Arc<Table>,
    /// The first, if there are any, is the operation.
    pub head: Vec<Head>,
    /// For each column, a bit for each operation in which NULL means that nothing was recorded.
    unrecorded: Vec<u8>,
    /// The columns that were NULL in the last row.
    pub nulls: Vec<usize>,
    undecodable: Option<(usize, Unwritable)>,
}

impl Rows {
    pub fn new(table: &Arc<Table>, heads: usize, unrecorded: Vec<u8>) -> Self {
        let (batch, head) = (Batch::default(), vec![Head::default(); heads]);
        Self { batch, table: table.clone(), head, unrecorded, nulls: Vec::new(), undecodable: None }
    }

    /// Adds the next row of the result set to the batch.
    pub async fn next(&mut self, connection: &mut Connection) -> Result<Option<RowId>, crate::driver::Failure> {
        let row = self.batch.start_row();
        self.nulls.clear();
        let found = connection.next_row(self).await?;
        if let Some((column, why)) = self.undecodable {
            let (name, column) = (&self.table.name, &self.table.columns[column].name);
            let error = match why {
                Unwritable::InvalidText => {
                    Error::failed(format!("a value in column {column} of {name} is not valid text in its own encoding"))
                        .with_fix("correct the value, such as half of a surrogate pair, and resync the table")
                }
                Unwritable::TooLarge => Error::failed(format!("column {column} of {name} holds {}", TooLarge::WHAT))
                    .with_fix("leave the column out of the capture instance"),
            };
            return Err(error.into());
        }
        Ok(found.then_some(row))
    }
}

impl Cells for Rows {
    #[inline(always)]
    fn put(&mut self, column: usize, cell: Cell<'_>) {
        let Some(column) = column.checked_sub(self.head.len()) else {
            return self.head[column].set(cell);
        };
        if let Cell::Null = cell {
            let operation = self.head.first().and_then(|head| head.int).unwrap_or(0) & 7;
            let is_unrecorded = self.unrecorded.get(column).is_some_and(|bits| bits >> operation & 1 == 1);
            self.batch.push_value(if is_unrecorded { Value::Absent } else { Value::Null });
            self.nulls.push(column);
        } else if let Err(why) = self.batch.push_with(|out| cell.write(out)) {
            self.undecodable = Some((column, why));
        }
    }
}

impl Head {
    #[inline]
    fn set(&mut self, cell: Cell<'_>) {
        self.bytes.clear();
        self.int = match cell {
            Cell::Int(value) => Some(value),
            Cell::Bool(value) => Some(value.into()),
            Cell::DateTime { days, nanoseconds } => Some(days * 86_400_000 + (nanoseconds / 1_000_000) as i64),
            Cell::Bytes(bytes) => {
                self.bytes.extend_from_slice(bytes);
                None
            }
            _ => None,
        };
    }
}

/// Sizes queries so that their rows fit a number of bytes, going by the rows seen last.
#[derive(Clone, Copy)]
pub struct Pace {
    row_bytes: usize,
}

impl Pace {
    pub fn new(has_large_values: bool) -> Self {
        Self { row_bytes: if has_large_values { 64 << 10 } else { 4 << 10 } }
    }

    /// At least the two rows of an update.
    pub fn rows(self, bytes: usize) -> i32 {
        (bytes / self.row_bytes).clamp(2, 100_000) as i32
    }

    pub fn saw(&mut self, rows: usize, bytes: usize) {
        self.row_bytes = bytes.checked_div(rows).unwrap_or(self.row_bytes).max(1);
    }
}
