//! History for spreadsheets: a row for each change, in which no cell can be taken for a formula.

use std::{
    io::{self, IsTerminal},
    sync::Arc,
};

use wakeline_core::{
    Change, Op, Table, Value,
    value::{write_json, write_json_string},
};

use super::verb;
use crate::terminal::escape_except;

const LEADING: [&str; 5] = ["_op", "_time", "_position", "_context", "_old"];

#[derive(Default)]
pub struct Sheet {
    /// The table as the last header showed it. A change of columns brings a new header.
    shape: Option<Arc<Table>>,
}

impl Sheet {
    pub fn render<'a>(&mut self, changes: impl Iterator<Item = Change<'a>>) -> io::Result<String> {
        let kept: &[char] = if io::stdout().is_terminal() { &['\n', '\t'] } else { &['\n', '\t', '\r'] };
        let cell = |text: &str| {
            let is_number = text.parse().is_ok_and(f64::is_finite);
            let is_formula = text.trim_start().starts_with(['=', '+', '-', '@']) || text.starts_with(['\t', '\r']);
            format!("{}{}", if is_formula && !is_number { "'" } else { "" }, escape_except(text, kept))
        };
        let mut writer = csv::WriterBuilder::new().flexible(true).from_writer(Vec::new());
        for change in changes {
            let (commit, table) = (change.commit, change.table);
            if !self.shape.replace(table.clone()).is_some_and(|shape| names(&shape).eq(names(table))) {
                writer.write_record(LEADING.into_iter().chain(names(table)).map(cell))?;
            }
            let (time, position, old) = (commit.time.to_string(), commit.position.to_string(), old_values(&change));
            let leading = [verb(change.op), &time, &position, commit.context.as_deref().unwrap_or_default(), &old];
            let values = (0..table.columns.len()).map(|column| match change.row().map(|row| row.value(column)) {
                Some(Value::Text(text)) => cell(&String::from_utf8_lossy(text)),
                _ => String::new(),
            });
            writer.write_record(leading.into_iter().map(cell).chain(values))?;
        }
        writer.flush()?;
        Ok(String::from_utf8_lossy(writer.get_ref()).into_owned())
    }
}

fn names(table: &Table) -> impl Iterator<Item = &str> {
    table.columns.iter().map(|column| column.name.as_str())
}

/// What an update's changed columns held before, as a JSON object.
fn old_values(change: &Change<'_>) -> String {
    let (Op::Update, Some(before), Some(after)) = (change.op, change.before, change.after) else {
        return String::new();
    };
    let mut members = Vec::new();
    for (index, column) in change.table.columns.iter().enumerate() {
        if before.value(index) != Value::Absent && (after.is_changed(index) || !change.knows_changed) {
            members.push(b',');
            write_json_string(&mut members, column.name.as_bytes());
            members.push(b':');
            match before.value(index) {
                Value::Text(text) => write_json(&mut members, &column.kind, text),
                _ => members.extend_from_slice(b"null"),
            }
        }
    }
    format!("{{{}}}", String::from_utf8_lossy(members.get(1..).unwrap_or_default()))
}
