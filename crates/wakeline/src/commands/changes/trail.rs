//! History for people: a heading for each transaction, and under it what changed from what to what.

use jiff::tz::TimeZone;
use wakeline_core::{Change, ColumnType, Commit, Op, Position, Row, Value};

use super::verb;
use crate::terminal::{self, BOLD, DIM, GREEN, RED, YELLOW, clip, escape, paint, wrap};

/// The indent of a change's columns.
const INDENT: usize = 10;

pub struct Trail {
    /// Give each column a line and cut nothing, as an audit needs.
    in_full: bool,
    value_width: usize,
    zone: TimeZone,
    last_commit: Option<Position>,
}

impl Trail {
    pub fn new(in_full: bool) -> Self {
        let value_width = if in_full { usize::MAX } else { (terminal::width() - INDENT) / 3 };
        Self { in_full, value_width, zone: TimeZone::system(), last_commit: None }
    }

    pub fn render(&mut self, change: Change<'_>) -> String {
        let is_new = self.last_commit.replace(change.commit.position) != Some(change.commit.position);
        let heading = if is_new { self.heading(change.commit) } else { String::new() };
        let style = match change.op {
            Op::Insert | Op::Read => GREEN,
            Op::Update => YELLOW,
            Op::Delete | Op::Truncate | Op::Resync => RED,
        };
        let lead = format!("  {} ", paint(style, verb(change.op)));
        let Some(row) = change.row() else {
            let meaning =
                if change.op == Op::Truncate { "every row was removed" } else { "rows changed without a record" };
            return format!("{heading}{lead} {meaning}\n");
        };

        let table = change.table;
        let name = |column: usize| escape(&table.columns[column].name);
        let value = |row: Row<'_>, column: usize| self.value(row.value(column), &table.columns[column].kind);
        let key = table.key.iter().map(|&column| paint(BOLD, format_args!("{}={}", name(column), value(row, column))));
        let is_shown = |column: &usize| match change.op {
            _ if table.key.contains(column) => false,
            Op::Update if change.knows_changed => row.is_changed(*column),
            _ => row.value(*column) != Value::Absent,
        };
        let columns = (0..table.columns.len()).filter(is_shown).map(|column| {
            let old = change.before.filter(|_| change.op == Op::Update).map(|old| value(old, column) + " → ");
            format!(
                "{} {}{}",
                paint(DIM, format_args!("{}:", name(column))),
                old.unwrap_or_default(),
                value(row, column)
            )
        });
        let body = if self.in_full {
            columns.fold(wrap(&lead, INDENT, key), |body, column| format!("{body}\n{:INDENT$}{column}", ""))
        } else {
            wrap(&lead, INDENT, key.chain(columns).map(|item| item + " "))
        };
        format!("{heading}{}\n", body.trim_end())
    }

    fn heading(&self, commit: &Commit) -> String {
        let time = commit.time.to_zoned_datetime(self.zone.clone()).strftime("%F %T %Z").to_string();
        let context = commit.context.iter().map(|context| format!(" context: {}", self.quote(context)));
        wrap(&format!("{time}  {}", paint(DIM, commit.position)), 2, context) + "\n"
    }

    fn value(&self, value: Value<'_>, kind: &ColumnType) -> String {
        match value {
            Value::Absent => paint(DIM, "(not recorded)"),
            Value::Null => paint(DIM, "NULL"),
            Value::Text(text) if *kind == ColumnType::Text => self.quote(&String::from_utf8_lossy(text)),
            Value::Text(text) => clip(&escape(&String::from_utf8_lossy(text)), self.value_width.max(36)).into_owned(),
        }
    }

    fn quote(&self, text: &str) -> String {
        format!("\"{}\"", clip(&escape(&text.replace('\\', r"\\").replace('"', "\\\"")), self.value_width))
    }
}
