//! Reads one tracked table in order of version and key.

use std::sync::Arc;

use wakeline_core::{Commit, Entry, Op, Position, Result, TableName};

use crate::{
    catalog::{self, Column, Table},
    driver::{Connection, Failure, Results},
    platform::Facts,
    read::{
        keyset::{self, Conditions},
        merge::{Fill, Place, Run},
        rows::{Pace, Rows},
        shape::Shape,
    },
    sql::{self, fill, quote},
};

const DELETE: i64 = 1;
const INSERT: i64 = 2;
/// The operation, version, context, and whether the row exists. Flags for changed columns may follow.
const HEADS: usize = 4;

pub fn shape(table: &Table) -> Shape {
    let columns = table.tracked_columns();
    Shape::of(&columns, &catalog::layout(&table.name, &columns, table.key(None)).key)
}

fn join_on<'a>(key: impl Iterator<Item = &'a Column>) -> String {
    sql::list(key.map(|column| format!("AND t.{0} = c.{0}", quote(&column.name))), " ")
}

/// Whether the table had rows at version `after`, and tracking can account for any of them.
pub async fn has_survivors(connection: &mut Connection, table: &Table, after: i64) -> Result<bool> {
    let key = table.key(None).into_iter().flat_map(|key| &key.column_ids).filter_map(|&id| table.column(id));
    let sql = fill(sql!("track/survivors"), &[("name", &table.quoted()), ("join", &join_on(key))]);
    Ok(!connection.rows::<serde::de::IgnoredAny>(&sql, &[("@after", after.into())]).await?.is_empty())
}

pub struct Lane {
    pub layout: Arc<wakeline_core::Table>,
    object_id: i32,
    key: Vec<Column>,
    /// The columns that have a flag saying whether they changed.
    flagged: Vec<usize>,
    parts: [(&'static str, String); 5],
    filter: (String, Conditions),
    pace: Pace,
    /// The round reads what changed after this version. It stays fixed, since operations are relative to it.
    after: i64,
    /// The version and key of the last row read in this round.
    read_to: Option<(i64, Vec<String>)>,
}

impl Lane {
    pub fn new(name: &TableName, table: &Table, filter: &[(String, String)], facts: &Facts) -> Result<Self> {
        let columns = table.tracked_columns();
        let layout = catalog::layout(name, &columns, table.key(None));
        let key: Vec<_> = layout.key.iter().map(|&place| columns[place].clone()).collect();
        let first = key
            .first()
            .ok_or_else(|| wakeline_core::Error::failed(format!("the primary key of {name} is disabled")))?;
        let alias = |place: usize| if layout.key.contains(&place) { "c" } else { "t" };
        let is_flagged = |&place: &usize| {
            super::tracking(table).tracks_columns && alias(place) == "t" && !columns[place].is_computed
        };
        let flagged: Vec<_> = (0..columns.len()).filter(is_flagged).collect();
        // The mask is NULL when every column changed.
        let flags = flagged.iter().map(|&place| {
            let test = format!("CHANGE_TRACKING_IS_COLUMN_IN_MASK({}, c.SYS_CHANGE_COLUMNS)", columns[place].column_id);
            format!("CASE WHEN c.SYS_CHANGE_COLUMNS IS NULL OR {test} = 1 THEN 1 ELSE 0 END")
        });
        let values = columns.iter().enumerate().map(|(place, column)| column.select(alias(place)));
        let mut conditions = Conditions::default();
        Ok(Self {
            object_id: table.object_id,
            parts: [
                ("name", table.quoted()),
                ("present", format!("t.{}", quote(&first.name))),
                ("columns", sql::list(flags.chain(values), ", ")),
                ("join", join_on(key.iter())),
                ("key", keyset::order_by("c", &key)),
            ],
            filter: (conditions.matching(filter, name, &columns, alias, facts)?, conditions),
            pace: Pace::new(columns.iter().any(Column::is_large)),
            layout,
            key,
            flagged,
            after: 0,
            read_to: None,
        })
    }

    pub fn rewind(&mut self, after: i64) {
        (self.after, self.read_to) = (after, None);
    }

    /// Reads on towards version `to`. Commits take their time and stamp from `head`.
    /// Also returns the result of `bounds.sql`, which runs after the read.
    pub async fn fill(
        &mut self,
        connection: &mut Connection,
        (to, head): (i64, &Commit),
        (bytes, batch_size): (usize, usize),
    ) -> Result<(Fill, Results), Failure> {
        let (mut range, mut conditions) = self.filter.clone();
        if let Some((_, key)) = &self.read_to {
            let later_key = conditions.after("c", &self.key, key)?;
            range +=
                &format!(" AND c.SYS_CHANGE_VERSION >= @version AND (c.SYS_CHANGE_VERSION > @version OR {later_key})");
        }
        let mut parts: Vec<_> = self.parts.iter().map(|(name, text)| (*name, text.as_str())).collect();
        parts.push(("range", &range));
        let limit = self.pace.rows(bytes);
        let params = conditions.params(&[
            ("@limit", limit.into()),
            ("@after", self.after.into()),
            ("@to", to.into()),
            ("@version", self.read_to.as_ref().map(|(version, _)| *version).into()),
            ("@object_id", self.object_id.into()),
        ]);
        connection.start(&(fill(sql!("track/changes"), &parts) + sql!("track/bounds")), &params).await?;
        connection.next_set().await?;

        let mut rows =
            Rows::new(&self.layout, HEADS + self.flagged.len(), vec![1 << DELETE; self.layout.columns.len()]);
        let (mut fill, mut places, mut count, mut held) = (Fill::default(), Vec::new(), 0, 0);
        let mut last = None;
        while held <= 2 * bytes {
            if rows.batch.is_full(batch_size) {
                self.note(&rows, last.take());
                held += rows.batch.bytes();
                fill.runs
                    .push_back(Run { batch: std::mem::take(&mut rows.batch), places: std::mem::take(&mut places) });
                continue;
            }
            let Some(row) = rows.next(connection).await? else {
                fill.is_last = count < limit as usize;
                break;
            };
            count += 1;
            let Rows { batch, head: heads, .. } = &mut rows;
            let version = heads[1].int.unwrap_or(0);
            last = Some((version, row));
            let (op, before, after) = match heads[0].int {
                Some(DELETE) => (Op::Delete, Some(row), None),
                // It was deleted just now, which a later version reports.
                _ if heads[3].int == Some(0) => continue,
                Some(INSERT) => (Op::Insert, None, Some(row)),
                _ => (Op::Update, None, Some(row)),
            };
            let position = Position::Version(version);
            let context = (!heads[2].bytes.is_empty()).then(|| String::from_utf8_lossy(&heads[2].bytes));
            if batch
                .last_commit()
                .is_none_or(|last| last.position != position || last.context.as_deref() != context.as_deref())
            {
                batch.push_commit(Commit { position, context: context.map(String::from), ..*head });
            }
            let knows_changed = op == Op::Update && !self.flagged.is_empty();
            let flags =
                self.flagged.iter().zip(&heads[HEADS..]).filter(|(_, flag)| knows_changed && flag.int == Some(1));
            flags.for_each(|(&column, _)| batch.mark_changed(row, column));
            let table = batch.add_table(&self.layout);
            batch.push(Entry { op, table, sequence: None, before, after, knows_changed });
            places.push(Place { commit: version as u128, ..Place::default() });
        }
        self.note(&rows, last);
        self.pace.saw(count, held + rows.batch.bytes());
        fill.runs.push_back(Run { batch: rows.batch, places });
        Ok((fill, connection.rest().await?))
    }

    fn note(&mut self, rows: &Rows, last: Option<(i64, wakeline_core::RowId)>) {
        if let Some((version, row)) = last {
            let row = rows.batch.row(row, self.layout.columns.len());
            self.read_to = Some((version, keyset::key_of(row, self.layout.key.iter().copied())));
        }
    }
}
