//! Reads one change table in the order of its clustered index, and turns its rows into changes.

use std::sync::Arc;

use jiff::{Timestamp, tz::Offset};
use wakeline_core::{Commit, Entry, Error, Op, Position, Result, RowId, TableName, is_bit_set};

use super::{Cursor, Inside};
use crate::{
    catalog::{self, Column, Instance, Table},
    clock::Clock,
    driver::{Connection, Failure, Results},
    lsn::Lsn,
    platform::Facts,
    read::{
        keyset::Conditions,
        merge::{Fill, Place, Run},
        rows::{Pace, Rows},
        shape::Shape,
    },
    sql::{self, fill},
};

const DELETE: u8 = 1;
const INSERT: u8 = 2;
const BEFORE: u8 = 3;
const AFTER: u8 = 4;

/// The rest of a command, the rest of a transaction, and later transactions.
const RANGES: [&str; 3] = [
    "AND c.[__$start_lsn] = @lsn AND (c.[__$command_id] = @command OR (c.[__$command_id] IS NULL AND @command IS NULL)) \
     AND c.[__$seqval] >= @seqval AND (c.[__$seqval] > @seqval OR c.[__$operation] > @operation)",
    "AND c.[__$start_lsn] = @lsn AND c.[__$command_id] > ISNULL(@command, -1)",
    "AND c.[__$start_lsn] > @lsn",
];

fn columns(instance: &Instance) -> Vec<Column> {
    instance.columns.iter().map(|captured| captured.column.clone()).collect()
}

pub fn shape(table: &Table, instance: &Instance) -> Shape {
    let columns = columns(instance);
    Shape::of(&columns, &catalog::layout(&table.name, &columns, table.key_of(instance)).key)
}

pub struct Lane {
    pub layout: Arc<wakeline_core::Table>,
    ordinals: Vec<usize>,
    unrecorded: Vec<u8>,
    /// One statement for each of `RANGES`.
    statements: [String; 3],
    filter: Conditions,
    pace: Pace,
    /// The last row read in this round, which is ahead of the cursor.
    read_to: (Lsn, Option<Inside>),
    previous_time: Option<Timestamp>,
}

impl Lane {
    pub fn new(
        name: &TableName,
        table: &Table,
        instance: &Instance,
        filter: &[(String, String)],
        facts: &Facts,
    ) -> Result<Self> {
        if instance.columns.is_empty() {
            return Err(Error::failed(format!("this login cannot see {}", instance.change_table()))
                .with_fix("GRANT SELECT ON SCHEMA::cdc to it"));
        }
        if !instance.has_command_id {
            return Err(Error::failed(format!(
                "{} has no __$command_id, which orders its rows",
                instance.change_table()
            ))
            .with_fix("install the latest service pack, and run sys.sp_cdc_vupgrade"));
        }
        let columns = columns(instance);
        let mut conditions = Conditions::default();
        let filter = conditions.matching(filter, name, &columns, |_| "c", facts)?;
        let (changes, select) =
            (instance.change_table(), sql::list(columns.iter().map(|column| column.select("c")), ", "));
        let parts = |range| [("changes", &*changes), ("columns", &*select), ("filter", &*filter), ("range", range)];
        let unrecorded = |column: &Column| match table.column(column.column_id) {
            // It was dropped. Or it was added with a default, which the log lacks until a row is rewritten.
            None | Some(Column { is_nullable: false, .. }) => u8::MAX,
            Some(_) if column.is_legacy_large() => 1 << DELETE | 1 << BEFORE,
            Some(_) => 0,
        };
        Ok(Self {
            layout: catalog::layout(name, &columns, table.key_of(instance)),
            ordinals: instance.columns.iter().map(|captured| captured.ordinal).collect(),
            unrecorded: columns.iter().map(unrecorded).collect(),
            statements: RANGES.map(|range| fill(sql!("capture/changes"), &parts(range))),
            filter: conditions,
            pace: Pace::new(columns.iter().any(Column::is_large)),
            read_to: Default::default(),
            previous_time: None,
        })
    }

    pub fn rewind(&mut self, cursor: &Cursor, time: Option<Timestamp>) {
        (self.read_to, self.previous_time) = ((cursor.reach(), cursor.inside), time);
    }

    /// Reads on towards `to`. Also returns the result of `starts.sql`, which runs after the read.
    pub async fn fill(
        &mut self,
        connection: &mut Connection,
        clock: &Clock,
        (object_id, to): (i32, Lsn),
        (bytes, batch_size): (usize, usize),
    ) -> Result<(Fill, Results), Failure> {
        let (lsn, inside) = self.read_to;
        let statements = &self.statements[if inside.is_some() { 0 } else { 2 }..];
        let (sets, limit) = (statements.len(), self.pace.rows(bytes));
        let params = self.filter.params(&[
            ("@limit", limit.into()),
            ("@to", to.into()),
            ("@lsn", lsn.into()),
            ("@command", inside.and_then(|inside| inside.command).into()),
            ("@seqval", inside.map(|inside| inside.seqval).into()),
            ("@operation", inside.map(|inside| i32::from(inside.operation)).into()),
            ("@object_id", object_id.into()),
        ]);
        connection.start(&(statements.concat() + sql!("capture/starts")), &params).await?;

        let rows = Rows::new(&self.layout, 7, self.unrecorded.clone());
        let mut changes =
            Changes { lane: self, clock, rows, places: Vec::new(), before: None, before_nulls: Vec::new() };
        let (mut fill, mut count, mut held, mut is_cut) = (Fill::default(), 0, 0, false);
        for _ in 0..sets {
            connection.next_set().await?;
            while !is_cut && let Some(row) = changes.rows.next(connection).await? {
                count += 1;
                if changes.take(row)? && changes.rows.batch.is_full(batch_size) {
                    held += changes.rows.batch.bytes();
                    fill.runs.push_back(changes.run());
                    // These rows are much larger than the last ones. The rest are read again.
                    is_cut = held > 2 * bytes;
                }
            }
        }
        fill.is_last = !is_cut && count < limit as usize;
        if fill.is_last && changes.before.is_some() {
            return Err(changes.unpaired().into());
        }
        held += changes.rows.batch.bytes();
        fill.runs.push_back(changes.run());
        self.pace.saw(count, held);
        Ok((fill, connection.rest().await?))
    }
}

struct Changes<'a> {
    lane: &'a mut Lane,
    clock: &'a Clock,
    rows: Rows,
    places: Vec<Place>,
    /// The first row of an update, and whether it passes the filter. A read that ends on one reads it again.
    before: Option<(RowId, Place, bool)>,
    before_nulls: Vec<usize>,
}

impl Changes<'_> {
    /// Takes the row just decoded. Returns whether it completes a change.
    fn take(&mut self, row: RowId) -> Result<bool> {
        let [operation, lsn, command, seqval, _, _, is_wanted] = &self.rows.head[..] else { unreachable!() };
        let place = Place {
            commit: Lsn::from_bytes(&lsn.bytes).0,
            seqval: Lsn::from_bytes(&seqval.bytes).0,
            command: command.int.map(|command| command as i32),
            operation: operation.int.unwrap_or(0) as u8,
        };
        let is_wanted = is_wanted.int == Some(1);
        match (place.operation, self.before.take()) {
            (BEFORE, None) => {
                self.before = Some((row, place, is_wanted));
                std::mem::swap(&mut self.before_nulls, &mut self.rows.nulls);
                return Ok(false);
            }
            (DELETE | INSERT, None) if !is_wanted => {}
            (DELETE, None) => self.push(Op::Delete, place, Some(row), None)?,
            (INSERT, None) => self.push(Op::Insert, place, None, Some(row))?,
            (AFTER, before) => self.update(before, (row, place, is_wanted))?,
            _ => return Err(self.unpaired()),
        }
        self.lane.read_to = (Lsn(place.commit), Some(place.into()));
        Ok(true)
    }

    fn update(
        &mut self,
        before: Option<(RowId, Place, bool)>,
        (after, place, is_wanted): (RowId, Place, bool),
    ) -> Result<()> {
        let (batch, mask) = (&mut self.rows.batch, &self.rows.head[4].bytes);
        let is_changed = |column: usize| is_bit_set(mask, self.lane.ordinals[column]);
        // The old value of a large column is recorded only if it changed.
        if let Some((before, ..)) = before {
            self.before_nulls
                .iter()
                .filter(|&&column| !is_changed(column))
                .for_each(|&column| batch.share_value(column, after, before));
        }
        if self.lane.layout.key.iter().any(|&column| is_changed(column)) {
            // There is no first row when a reader resumes between the two halves.
            if let Some((row, place, true)) = before {
                self.push(Op::Delete, place, Some(row), None)?;
            }
            return if is_wanted { self.push(Op::Insert, place, None, Some(after)) } else { Ok(()) };
        }
        (0..self.lane.ordinals.len())
            .filter(|&column| is_changed(column))
            .for_each(|column| batch.mark_changed(after, column));
        match is_wanted || before.is_some_and(|(.., is_wanted)| is_wanted) {
            true => self.push(Op::Update, place, before.map(|(row, ..)| row), Some(after)),
            false => Ok(()),
        }
    }

    fn push(&mut self, op: Op, place: Place, before: Option<RowId>, after: Option<RowId>) -> Result<()> {
        if self.places.last().is_none_or(|last| last.commit != place.commit) {
            let stamp = self.rows.head[5].int;
            let local = stamp.and_then(|stamp| Timestamp::from_millisecond(stamp).ok());
            let time = match local {
                Some(local) => self.clock.to_instant(Offset::UTC.to_datetime(local), self.lane.previous_time)?,
                None => self.lane.previous_time.unwrap_or(self.clock.reading.now),
            };
            self.lane.previous_time = Some(time);
            let position = Position::from(Lsn(place.commit));
            self.rows.batch.push_commit(Commit { position, time, stamp: stamp.unwrap_or(0) as u64, context: None });
        }
        let command = place.command.unwrap_or(-1) as u32;
        let sequence = Some(place.seqval << 48 | u128::from(command) << 8 | u128::from(place.operation));
        let table = self.rows.batch.add_table(&self.lane.layout);
        self.rows.batch.push(Entry { op, table, sequence, before, after, knows_changed: op == Op::Update });
        self.places.push(place);
        Ok(())
    }

    fn run(&mut self) -> Run {
        Run { batch: std::mem::take(&mut self.rows.batch), places: std::mem::take(&mut self.places) }
    }

    fn unpaired(&self) -> Error {
        let (name, lsn) = (&self.lane.layout.name, self.lane.read_to.0);
        Error::failed(format!("the change table of {name} has half an update, or an unknown operation, near {lsn}"))
            .with_fix("resync the table")
    }
}

impl From<Place> for Inside {
    fn from(place: Place) -> Self {
        Self { command: place.command, seqval: Lsn(place.seqval), operation: place.operation }
    }
}
