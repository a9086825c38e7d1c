//! Checksums of one table's rows, by key, from the source and from the sink.

use std::{borrow::Cow, collections::BTreeMap, io};

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::value::RawValue;
use wakeline_core::{ColumnType, Table, TableName};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::{
    Difference, Fault, TableReport,
    ledger::{self, Entry, Ledger, Side},
};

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

#[derive(Default)]
pub(super) struct Tally {
    /// The source's columns now. A row's other columns are dropped ones, and do not count.
    columns: BTreeMap<String, ColumnType>,
    /// Times are compared as a mirror keeps them.
    is_coarse: bool,
    /// One for each side. Once they are settled, one of the differences and one of the excuses.
    ledgers: [Ledger; 2],
    differing: u64,
    count: u64,
    pending: u64,
    /// Hashes whose keys a second reading is to find, and those that it has found.
    wanted: BTreeMap<u64, [u64; 2]>,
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

    pub fn apply(&mut self, side: Side, line: &Line<'_>) -> io::Result<()> {
        let [key, after] = [line.key, line.after].map(|row| row.map(|row| self.checksum(row)));
        let before = line.before.filter(|_| key.is_none()).map(|row| self.checksum(row));
        self.count += u64::from(side == Side::Source);
        let ledger = &mut self.ledgers[side as usize];
        if line.op == 't' {
            *ledger = Ledger::default();
        } else if let Some(key) = key {
            ledger.push(key, Entry::Set(side, after.unwrap_or(0)))?;
        } else {
            before.map_or(Ok(()), |row| ledger.push(row, Entry::Count(side, -1)))?;
            after.map_or(Ok(()), |row| ledger.push(row, Entry::Count(side, 1)))?;
        }
        Ok(())
    }

    /// Forgets the rows that agree or are excused, and chooses which of the others to name.
    pub fn settle(&mut self) -> io::Result<()> {
        let ledgers = std::mem::take(&mut self.ledgers);
        (self.differing, self.wanted) = Default::default();
        if self.unverified.is_some() {
            return Ok(());
        }
        let excused = ledger::compare(ledgers.into(), &mut |key, sums| {
            self.differing += 1;
            if self.wanted.len() < NAMED {
                self.wanted.insert(key, sums);
            }
            self.ledgers[0].push(key, Entry::Set(Side::Source, sums[0]))?;
            self.ledgers[0].push(key, Entry::Set(Side::Sink, sums[1]))
        })?;
        self.pending += excused;
        Ok(())
    }

    pub fn has_differences(&self) -> bool {
        self.differing > 0
    }

    /// Takes a change that the sink had yet to get. It will put its key right, whatever is there.
    pub fn excuse(&mut self, line: &Line<'_>) -> io::Result<()> {
        if line.op == 't' {
            self.unverified = Some("it was emptied or rewritten, and the pipeline has not got that far");
        }
        let keys: Vec<_> = self.keys(line).map(|(hash, _)| hash).collect();
        keys.into_iter().try_for_each(|key| self.ledgers[1].push(key, Entry::Excuse))
    }

    pub fn name(&mut self, line: &Line<'_>) -> io::Result<()> {
        if self.wanted.is_empty() {
            return Ok(());
        }
        for (hash, key) in self.keys(line).collect::<Vec<_>>() {
            if let Some(sums) = self.wanted.remove(&hash) {
                let fault = match sums {
                    [source, sink] if sink == 0 || line.key.is_none() && sink < source => Fault::Missing,
                    [source, _] if source == 0 || line.key.is_none() => Fault::Extra,
                    _ => Fault::Different,
                };
                self.named.push(Difference { key: key.to_owned(), fault });
            }
        }
        Ok(())
    }

    pub fn report(mut self, table: TableName) -> TableReport {
        self.named.sort_by(|a, b| (a.key.get().len(), a.key.get()).cmp(&(b.key.get().len(), b.key.get())));
        TableReport {
            table,
            rows: self.count,
            differing: if self.unverified.is_some() { 0 } else { self.differing },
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
