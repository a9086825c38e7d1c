//! From change rows in binary `COPY` form to a batch.

use std::sync::Arc;

use wakeline_core::{Batch, Column, Entry, Error, Op, Result, RowId, Table, TableName, Value, is_bit_set};

use crate::{
    instance::{AFTER_UPDATE, BEFORE_UPDATE, DELETE, Instance, InstanceColumn, key_of},
    lsn::{Cursor, Lsn},
    values::Codec,
    wire::{Input, Malformed},
};

/// How a table's rows are laid out over some stretch of its history.
pub struct Layout {
    pub table: Arc<Table>,
    /// For each field of a row: how to read it and its bit in masks, unless its column did not exist then.
    fields: Vec<Option<(Codec, usize)>>,
    /// Where a column next comes or goes.
    pub until: Option<Cursor>,
}

/// The columns that precede the data in a change row.
pub struct Head<'a> {
    pub at: Cursor,
    operation: i32,
    mask: Option<&'a [u8]>,
    width: u16,
}

impl<'a> Head<'a> {
    #[inline]
    pub fn read(input: &mut Input<'a>) -> Result<Self, Malformed> {
        let width = input.u16()?.saturating_sub(5);
        let at = Cursor(Lsn(input.value()?.u64()?), input.value()?.i32()?);
        let (operation, _seqval) = (input.value()?.i32()?, input.value()?);
        Ok(Self { at, operation, mask: input.field()?, width })
    }

    pub fn skip_data(&self, input: &mut Input) -> Result<(), Malformed> {
        (0..self.width).try_for_each(|_| input.field().map(drop))
    }
}

impl Layout {
    /// The layout of an instance's change rows at `at`. The present key's columns are found by name,
    /// since a column whose history did not fit a new type is two columns here.
    pub fn of_instance(name: &TableName, instance: &Instance, at: Cursor) -> Self {
        let exists = |column: &InstanceColumn| column.first <= at && column.end.is_none_or(|end| at < end);
        let key_ordinal = |name: &str| instance.live().find(|live| live.name == name).and_then(|live| live.key_ordinal);
        let then = instance.stored().filter(|column| exists(column));
        let then: Vec<_> =
            then.map(|column| InstanceColumn { key_ordinal: key_ordinal(&column.name), ..column.clone() }).collect();
        let mut table = describe(name, &then);
        if table.key.len() < key_of(instance.live()).len() {
            table.key.clear();
        }
        let edges = instance.stored().flat_map(|column| [Some(column.first), column.end]).flatten();
        Self {
            table: Arc::new(table),
            fields: instance.stored().map(|column| exists(column).then(|| (column.codec(), column.bit))).collect(),
            until: edges.filter(|&edge| edge > at).min(),
        }
    }

    /// The layout of rows read from the table itself.
    pub fn of_columns(name: &TableName, columns: &[InstanceColumn]) -> Self {
        let fields = columns.iter().map(|column| Some((column.codec(), column.bit))).collect();
        Self { table: Arc::new(describe(name, columns)), fields, until: None }
    }

    /// Pushes one row's values. With `key_only`, the others were not recorded.
    pub fn push_row(&self, batch: &mut Batch, input: &mut Input, key_only: bool) -> Result<RowId> {
        self.push_values(
            batch,
            input,
            |column, _| key_only && !self.table.key.contains(&column),
            |batch, _| batch.push_value(Value::Absent),
        )
    }

    #[inline]
    fn push_values(
        &self,
        batch: &mut Batch,
        input: &mut Input,
        is_special: impl Fn(usize, usize) -> bool,
        push_special: impl Fn(&mut Batch, usize),
    ) -> Result<RowId> {
        let (row, mut column) = (batch.start_row(), 0);
        for field in &self.fields {
            let value = input.field()?;
            let Some((codec, bit)) = *field else { continue };
            match value {
                _ if is_special(column, bit) => push_special(batch, column),
                None => batch.push_value(Value::Null),
                Some(value) => batch.push_with(|out| codec.write(out, value)).map_err(|Malformed(what)| {
                    Error::failed(format!(
                        "column {} of {} holds {what}",
                        self.table.columns[column].name, self.table.name
                    ))
                })?,
            }
            column += 1;
        }
        Ok(row)
    }

    /// Pushes the change whose first row `head` began. Tracked changes have no before image.
    pub fn push_change(&self, batch: &mut Batch, head: &Head, input: &mut Input, is_tracked: bool) -> Result<()> {
        let first = self.push_row(batch, input, is_tracked && head.operation == DELETE)?;
        let (op, before, after) = match head.operation {
            DELETE => (Op::Delete, Some(first), None),
            AFTER_UPDATE => (Op::Update, None, Some(first)),
            BEFORE_UPDATE => {
                if Head::read(input)?.at != head.at {
                    return Err(Error::failed(format!(
                        "an update of {} at {} has no after image",
                        self.table.name, head.at.0
                    )));
                }
                // An unchanged value is converted once.
                let (after, mask) = (batch.start_row(), head.mask.unwrap_or_default());
                self.push_values(
                    batch,
                    input,
                    |_, bit| !is_bit_set(mask, bit),
                    |batch, column| {
                        batch.push_value(Value::Null);
                        batch.share_value(column, first, after);
                    },
                )?;
                (Op::Update, Some(first), Some(after))
            }
            _ => (Op::Insert, None, Some(first)),
        };
        let changed = after.zip(head.mask).filter(|_| op == Op::Update);
        if let Some((after, mask)) = changed {
            for (column, _) in self.fields.iter().flatten().enumerate().filter(|(_, (_, bit))| is_bit_set(mask, *bit)) {
                batch.mark_changed(after, column);
            }
        }
        let table = batch.add_table(&self.table);
        batch.push(Entry {
            op,
            table,
            sequence: Some(head.at.1 as u128),
            before,
            after,
            knows_changed: changed.is_some(),
        });
        Ok(())
    }

    /// Pushes a change to the table as a whole.
    pub fn push_reset(&self, batch: &mut Batch, op: Op, command: i32) {
        let table = batch.add_table(&self.table);
        batch.push(Entry {
            op,
            table,
            sequence: Some(command as u128),
            before: None,
            after: None,
            knows_changed: false,
        });
    }
}

fn describe(name: &TableName, columns: &[InstanceColumn]) -> Table {
    let column = |column: &InstanceColumn| Column {
        name: column.name.clone(),
        kind: column.codec().kind(),
        source_type: column.source_type.clone(),
    };
    Table { name: name.clone(), columns: columns.iter().map(column).collect(), key: key_of(columns) }
}
