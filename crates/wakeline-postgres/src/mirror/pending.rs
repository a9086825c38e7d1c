//! One table's changes that have yet to be sent.
//!
//! Invariant: sending them leaves what applying them one by one would. With a key, only each key's last row is kept,
//! and every key is deleted before any row is written, so rows may swap values of a unique column. With none, rows
//! are written first, so that a delete finds a row of the same lot.

use std::{collections::HashMap, ops::Range, sync::Arc};

use serde_json::Value as Json;
use wakeline_core::{Change, Row, Table, Value};

use super::types::{type_of, write_input};
use crate::{
    capture::copy::{Format, RowWriter},
    connection::{Connection, Failure},
    sql::{fill, quote},
};

/// About what a change takes in memory, beyond its text.
const OVERHEAD: usize = 100;

pub struct Pending {
    pub table: Arc<Table>,
    /// The copy's quoted name.
    place: String,
    /// Lines of text `COPY`, and those of them that still count.
    text: Vec<u8>,
    rows: Vec<Option<Range<usize>>>,
    /// Each key's place in `rows`.
    keys: HashMap<Box<[u8]>, usize>,
    /// The rows to delete, column by column. A column is `None` if it takes no part in finding them.
    deleted: Vec<Option<Vec<Json>>>,
    scratch: Vec<u8>,
}

impl Pending {
    pub fn new(table: Arc<Table>, place: String) -> Self {
        let (text, rows, keys, scratch) = Default::default();
        let identifies = |column| table.key.is_empty() || table.key.contains(&column);
        let deleted = (0..table.columns.len()).map(|column| identifies(column).then(Vec::new)).collect();
        Self { table, place, text, rows, keys, deleted, scratch }
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// Returns the memory that the change took, or why PostgreSQL cannot hold it.
    pub fn push(&mut self, change: &Change<'_>) -> Result<usize, String> {
        let start = self.text.len();
        let line = change.after.map(|row| self.write_row(row)).transpose()?;
        let mut bytes = self.text.len() - start + OVERHEAD;
        if self.table.key.is_empty() {
            // A row with a NUL was refused, so it is not there to delete.
            let has_nul = |row: &Row<'_>| {
                (0..self.table.columns.len()).any(|at| matches!(row.value(at), Value::Text(text) if text.contains(&0)))
            };
            bytes += change.before.filter(|row| !has_nul(row)).map_or(0, |row| self.delete(row));
            self.rows.push(line);
            return Ok(bytes);
        }
        // Under a collation that ignores case, an update can change how its key is spelled.
        for (row, line) in [(change.before, None), (change.after, line)] {
            let Some(row) = row else { continue };
            self.scratch.clear();
            for &column in &self.table.key {
                if let Value::Text(text) = row.value(column) {
                    self.scratch.extend_from_slice(text);
                }
                self.scratch.push(0xff);
            }
            match self.keys.get(&*self.scratch) {
                Some(&place) => self.rows[place] = line,
                None => {
                    self.keys.insert(self.scratch.as_slice().into(), self.rows.len());
                    self.rows.push(line);
                    bytes += self.delete(row);
                }
            }
        }
        Ok(bytes)
    }

    fn write_row(&mut self, row: Row<'_>) -> Result<Range<usize>, String> {
        let start = self.text.len();
        let mut writer = RowWriter::new(Format::Text, &mut self.text, self.table.columns.len());
        for (index, column) in self.table.columns.iter().enumerate() {
            let value = match row.value(index) {
                Value::Text(text) if text.contains(&0) => {
                    return Err(format!(
                        "column {:?} holds a NUL character, which PostgreSQL cannot store",
                        column.name
                    ));
                }
                Value::Text(text) => Some(write_input(&mut self.scratch, &column.kind, text)),
                _ if self.table.key.contains(&index) => return Err(format!("key column {:?} is null", column.name)),
                _ => None,
            };
            writer.value(value);
        }
        writer.end();
        Ok(start..self.text.len())
    }

    fn delete(&mut self, row: Row<'_>) -> usize {
        let mut bytes = 0;
        for (index, (values, column)) in self.deleted.iter_mut().zip(&self.table.columns).enumerate() {
            let value = match row.value(index) {
                _ if values.is_none() => continue,
                Value::Absent if self.table.key.is_empty() => {
                    *values = None;
                    continue;
                }
                Value::Text(text) if !text.contains(&0) => {
                    bytes += text.len();
                    String::from_utf8_lossy(write_input(&mut self.scratch, &column.kind, text)).into()
                }
                _ => Json::Null,
            };
            bytes += size_of::<Json>();
            values.iter_mut().for_each(|values| values.push(value.clone()));
        }
        bytes
    }

    /// Queues the statements, frees the memory, and returns how many requests there were.
    pub async fn send(&mut self, connection: &mut Connection) -> Result<usize, Failure> {
        let lot = std::mem::replace(self, Self::new(self.table.clone(), self.place.clone()));
        let Self { table, place, text, rows, deleted, .. } = lot;
        let deletion = deletion(&table, &place, deleted);
        let mut requests = 1;
        if let Some((statement, keys)) = deletion.as_ref().filter(|_| !table.key.is_empty()) {
            connection.send_bound(statement, keys)?;
            requests += 1;
        }

        let columns: Vec<_> = table.columns.iter().map(|column| quote(&column.name)).collect();
        connection.send(&format!("COPY {place} ({}) FROM STDIN", columns.join(", ")))?;
        let mut lines = Vec::with_capacity(text.len());
        rows.into_iter().flatten().for_each(|line| lines.extend_from_slice(&text[line]));
        connection.send_copy(&lines).await?;
        connection.end_copy();

        if let Some((statement, rows)) = deletion.as_ref().filter(|_| table.key.is_empty()) {
            connection.send(&fill(sql!("mirror/planner"), &[("scans", "on")]))?;
            connection.send_bound(statement, rows)?;
            connection.send(&fill(sql!("mirror/planner"), &[("scans", "off")]))?;
            requests += 3;
        }
        Ok(requests)
    }
}

/// The statement and its parameters, if there is anything to delete.
fn deletion(table: &Table, place: &str, deleted: Vec<Option<Vec<Json>>>) -> Option<(String, Vec<Json>)> {
    let used = table.columns.iter().zip(deleted).filter_map(|(column, values)| Some((column, values?)));
    let (columns, values): (Vec<_>, Vec<_>) = used.filter(|(_, values)| !values.is_empty()).unzip();
    let list = |item: &dyn Fn(usize) -> String| (0..columns.len()).map(item).collect::<Vec<_>>().join(", ");
    let statement = fill(
        if table.key.is_empty() { sql!("mirror/delete_rows") } else { sql!("mirror/delete_keys") },
        &[
            ("table", place),
            ("arrays", &list(&|at| format!("${}::text[]", at + 1))),
            ("names", &list(&|at| format!("c{at}"))),
            ("held", &list(&|at| format!("t.{}", quote(&columns[at].name)))),
            ("wanted", &list(&|at| format!("k.c{at}::{}", type_of(columns[at])))),
        ],
    );
    (!columns.is_empty()).then(|| (statement, values.into_iter().map(Json::Array).collect()))
}
