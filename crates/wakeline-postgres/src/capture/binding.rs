//! Turning a row of the log into an instance's change rows.

use wakeline_core::Feed;

use super::{
    copy::{Format, RowWriter},
    pgoutput::{Datum, Relation, RowChange},
};
use crate::{
    instance::{AFTER_UPDATE, BEFORE_UPDATE, DELETE, INSERT, Instance, InstanceColumn},
    lsn::{Cursor, Lsn},
    wire::Malformed,
};

/// Where an instance's columns are in the rows of one table of the log. They are matched by
/// name, since a partition may order its columns differently from its root.
pub struct Binding {
    pub instance: i32,
    keeps_before: bool,
    has_masks: bool,
    /// For each column of the change table: its place in a row, and its element type if it is an array.
    stored: Vec<(Option<usize>, Option<u32>)>,
    /// For each live column: its place in a row, and its bit.
    compared: Vec<(usize, usize)>,
    key: Vec<usize>,
    full_mask: Vec<u8>,
    mask: Vec<u8>,
}

/// The next free place in a transaction's change rows.
pub struct Place {
    pub cursor: Cursor,
    pub seqval: Lsn,
}

impl Binding {
    /// Whether the log's table has just the columns that the instance expects.
    pub fn fits(instance: &Instance, relation: &Relation) -> bool {
        let described = relation.columns.iter().filter(|column| !column.name.starts_with("__$"));
        let is_described = |live: &InstanceColumn| {
            relation.columns.iter().any(|column| column.name == live.name && column.type_id == live.type_id)
        };
        instance.live().all(is_described) && (!instance.all_columns || described.count() == instance.live().count())
    }

    pub fn new(instance: &Instance, relation: &Relation) -> Self {
        let place = |wanted: &InstanceColumn| {
            relation.columns.iter().position(|column| column.name == wanted.name && wanted.end.is_none())
        };
        let compared: Vec<_> =
            instance.columns.iter().filter_map(|column| Some((place(column)?, column.bit))).collect();
        let mask = vec![0; instance.columns.iter().map(|column| column.bit).max().unwrap_or(0).div_ceil(8)];
        let mut full_mask = mask.clone();
        instance.columns.iter().for_each(|column| set_bit(&mut full_mask, column.bit));
        Self {
            instance: instance.id,
            keeps_before: instance.feed == Feed::Capture,
            has_masks: instance.has_masks,
            stored: instance.stored().map(|column| (place(column), column.element)).collect(),
            key: instance.columns.iter().filter(|column| column.key_ordinal.is_some()).filter_map(place).collect(),
            compared,
            full_mask,
            mask,
        }
    }

    /// Whether the log holds all that the change rows need. It does not if the replica identity was lowered.
    pub fn can_record(&self, change: &RowChange) -> bool {
        change.is_insert || change.old_is_whole || !self.keeps_before
    }

    /// Appends the change rows, and moves `place` past them.
    pub fn record(
        &mut self,
        change: &RowChange,
        place: &mut Place,
        format: Format,
        out: &mut Vec<u8>,
    ) -> Result<(), Malformed> {
        let (old, new) = (change.old.as_deref(), change.new.as_deref());
        let full_mask = self.keeps_before.then_some(&*self.full_mask);
        let differs = |index: usize| old.zip(new).is_some_and(|(old, new)| old.get(index) != new.get(index));
        let Some(after) = new.filter(|_| !change.is_insert && !self.key.iter().any(|&index| differs(index))) else {
            // An insert, a delete, or a key change, which is both.
            for (operation, row) in [(DELETE, old), (INSERT, new)] {
                if let Some(row) = row {
                    place.advance()?;
                    self.write(RowWriter::new(format, out, self.width()), place, operation, full_mask, row)?;
                }
            }
            return Ok(());
        };
        self.mask.fill(0);
        for &(_, bit) in self.compared.iter().filter(|&&(index, _)| differs(index)) {
            set_bit(&mut self.mask, bit);
        }
        // An update of columns that were left out is not a change. With no key, a snapshot relies on seeing every update.
        if self.keeps_before && !self.key.is_empty() && self.mask.iter().all(|&byte| byte == 0) && old != new {
            return Ok(());
        }
        place.advance()?;
        let mask = self.has_masks.then_some(if change.old_is_whole { &*self.mask } else { &self.full_mask });
        if let Some(before) = old.filter(|_| self.keeps_before) {
            self.write(RowWriter::new(format, out, self.width()), place, BEFORE_UPDATE, mask, before)?;
        }
        self.write(RowWriter::new(format, out, self.width()), place, AFTER_UPDATE, mask, after)
    }

    fn width(&self) -> usize {
        5 + self.stored.len()
    }

    fn write(
        &self,
        mut out: RowWriter,
        place: &Place,
        operation: i32,
        mask: Option<&[u8]>,
        row: &[Datum],
    ) -> Result<(), Malformed> {
        out.lsn(place.cursor.0);
        out.int(place.cursor.1);
        out.int(operation);
        out.lsn(place.seqval);
        out.bytes(mask);
        for &(index, element) in &self.stored {
            match (index.map_or(Some(&Datum::Null), |index| row.get(index)), element) {
                (Some(Datum::Value(value)), Some(element)) => out.array(value, element)?,
                (Some(Datum::Value(value)), None) => out.value(Some(value)),
                (Some(Datum::Null), _) => out.value(None),
                _ => return Err(Malformed("a row that lacks a value")),
            }
        }
        out.end();
        Ok(())
    }
}

impl Place {
    pub fn advance(&mut self) -> Result<(), Malformed> {
        self.cursor.1 += 1;
        if self.cursor.1 == i32::MAX {
            Err(Malformed("a transaction of more than two billion changes"))
        } else {
            Ok(())
        }
    }
}

fn set_bit(mask: &mut [u8], ordinal: usize) {
    mask[mask.len() - 1 - (ordinal - 1) / 8] |= 1 << ((ordinal - 1) % 8);
}
