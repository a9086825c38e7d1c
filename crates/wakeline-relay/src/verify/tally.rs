//! Checksums of one table's rows, by key, from the source and from the sink.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet, HashMap},
};

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::value::RawValue;
use wakeline_core::{ColumnType, Table, TableName};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::{Difference, Fault, TableReport};

/// How many keys a report names for one table.
const NAMED: usize = 100;

#[derive(Deserialize)]
pub(super) struct Line<'a> {
    pub op: char,
    #[serde(borrow)]
    key: Option<&'a RawValue>,
    before: Option<&'a RawValue>,
    after: Option<&'a RawValue>,
    pub source: TableName,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Side {
    Source,
    Sink,
}

#[derive(Default)]
pub(super) struct Tally {
    /// The source's columns now. A row's other columns are dropped ones, and do not count.
    columns: BTreeMap<String, ColumnType>,
    /// Times are compared as a mirror keeps them.
    is_coarse: bool,
    /// By the key's hash: the row's checksum on each side, or 0. With no key, by the row's hash: how many there are.
    rows: HashMap<u64, [u64; 2]>,
    count: u64,
    pending: u64,
    /// Hashes whose keys a second reading is to find, and those that it has found.
    wanted: BTreeSet<u64>,
    named: Vec<Difference>,
    pub unverified: Option<&'static str>,
}

/// A time to the microsecond, and in UTC.
fn coarse<'a>(kind: &ColumnType, json: &'a str) -> Cow<'a, str> {
    let text = json.trim_matches('"');
    match kind {
        ColumnType::TimestampTz => text.parse::<Timestamp>().map_or(json.into(), |time| format!("{time:.6}").into()),
        ColumnType::Time | ColumnType::Timestamp => match text.find('.') {
            Some(dot) => text.get(..dot + 7).unwrap_or(text).trim_end_matches('0').trim_end_matches('.').into(),
            None => text.into(),
        },
        _ => json.into(),
    }
}

impl Tally {
    pub fn new(is_coarse: bool) -> Self {
        Self { is_coarse, ..Self::default() }
    }

    pub fn describe(&mut self, table: &Table) {
        let columns = table.columns.iter().map(|column| (column.name.clone(), column.kind.clone()));
        let columns: BTreeMap<_, _> = columns.collect();
        if !self.columns.is_empty() && self.columns != columns {
            self.unverified = Some("its columns changed meanwhile");
        }
        self.columns = columns;
    }

    /// Never 0. The order of columns does not count, and null is the same as absent, as in a row from before a column.
    fn checksum(&self, row: &RawValue) -> u64 {
        let values: BTreeMap<String, &RawValue> = serde_json::from_str(row.get()).unwrap_or_default();
        let hashes = values.iter().filter(|(_, value)| value.get() != "null").filter_map(|(name, value)| {
            let kind = self.columns.get(name).or(self.columns.is_empty().then_some(&ColumnType::Text))?;
            let text = if self.is_coarse { coarse(kind, value.get()) } else { value.get().into() };
            Some(xxh3_64_with_seed(text.as_bytes(), xxh3_64(name.as_bytes())))
        });
        hashes.fold(0, u64::wrapping_add) | 1
    }

    /// The keys that an event touches.
    fn keys<'a>(&self, line: &Line<'a>) -> impl Iterator<Item = (u64, &'a RawValue)> {
        let keys = if line.key.is_some() { [line.key, None] } else { [line.before, line.after] };
        keys.into_iter().flatten().map(|key| (self.checksum(key), key))
    }

    pub fn apply(&mut self, side: Side, line: &Line<'_>) {
        let (side, after) = (side as usize, line.after.map(|row| self.checksum(row)));
        self.count += u64::from(side == Side::Source as usize);
        if line.op == 't' {
            self.rows.values_mut().for_each(|sums| sums[side] = 0);
            self.rows.retain(|_, sums| *sums != [0, 0]);
        } else if let Some(key) = line.key.map(|key| self.checksum(key)) {
            let sums = self.rows.entry(key).or_default();
            sums[side] = after.unwrap_or(0);
            if *sums == [0, 0] {
                self.rows.remove(&key);
            }
        } else {
            for (row, step) in [(line.before.map(|row| self.checksum(row)), -1), (after, 1)] {
                if let Some(row) = row {
                    let count = &mut self.rows.entry(row).or_default()[side];
                    *count = count.saturating_add_signed(step);
                }
            }
        }
    }

    /// Forgets the rows that agree, and returns whether any are left.
    pub fn has_differences(&mut self) -> bool {
        self.rows.retain(|_, [source, sink]| source != sink);
        self.rows.shrink_to_fit();
        !self.rows.is_empty() && self.unverified.is_none()
    }

    /// Takes a change that the sink had yet to get. It will put its key right, whatever is there.
    pub fn excuse(&mut self, line: &Line<'_>) {
        if line.op == 't' {
            self.unverified = Some("it was emptied or rewritten, and the pipeline has not got that far");
        }
        for key in self.keys(line).map(|(hash, _)| hash).collect::<Vec<_>>() {
            self.pending += u64::from(self.rows.remove(&key).is_some());
        }
    }

    pub fn choose_keys_to_name(&mut self) {
        self.wanted = self.rows.keys().copied().take(NAMED).collect();
    }

    pub fn name(&mut self, line: &Line<'_>) {
        if self.wanted.is_empty() {
            return;
        }
        for (hash, key) in self.keys(line).collect::<Vec<_>>() {
            if self.wanted.remove(&hash) {
                let fault = match self.rows[&hash] {
                    [source, sink] if sink == 0 || line.key.is_none() && sink < source => Fault::Missing,
                    [source, _] if source == 0 || line.key.is_none() => Fault::Extra,
                    _ => Fault::Different,
                };
                self.named.push(Difference { key: key.to_owned(), fault });
            }
        }
    }

    pub fn report(mut self, table: TableName) -> TableReport {
        self.named.sort_by(|a, b| (a.key.get().len(), a.key.get()).cmp(&(b.key.get().len(), b.key.get())));
        TableReport {
            table,
            rows: self.count,
            differing: if self.unverified.is_some() { 0 } else { self.rows.len() as u64 },
            keys: self.named,
            pending: self.pending,
            unverified: self.unverified,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mirror_keeps_microseconds_in_utc() {
        let same = |kind, source, mirror| coarse(&kind, source) == coarse(&kind, mirror);
        assert!(same(
            ColumnType::TimestampTz,
            "\"2027-01-02T09:30:00.1234567+02:00\"",
            "\"2027-01-02T07:30:00.123456Z\""
        ));
        assert!(same(ColumnType::Time, "\"07:30:00.0000001\"", "\"07:30:00\""));
        assert!(!same(ColumnType::Time, "\"07:30:00.000001\"", "\"07:30:00\""));
    }
}
