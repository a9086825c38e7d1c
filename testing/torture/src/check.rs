//! Judges the evidence. It shares no code with Wakeline.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde::Deserialize;

use crate::{Change, Event, Evidence, Row, evidence::Tables};

/// Each kind of violation that a place has: how often, and the first.
#[derive(Default)]
struct Findings(BTreeMap<&'static str, (usize, String)>);

impl Findings {
    fn add(&mut self, kind: &'static str, example: impl std::fmt::Debug) {
        self.0.entry(kind).or_insert_with(|| (0, format!("{example:?}").chars().take(400).collect())).0 += 1;
    }
}

impl Evidence {
    /// Every broken promise, as `place: kind …`.
    pub fn violations(&self) -> Vec<String> {
        let [mut stored, mut file, mut webhook, mut mirror] = std::array::from_fn(|_| Findings::default());
        let row_changes: Vec<_> = self.committed.iter().filter(|change| change.key().is_some()).cloned().collect();
        compare_changes(&row_changes, &self.change_rows, &mut stored);

        let mut ids = HashSet::new();
        self.file.iter().filter(|event| !ids.insert(&event.id)).for_each(|event| file.add("repeated id", event));
        self.check_events(self.file.iter().collect(), &mut file);

        // A webhook is at least once, so its receiver drops the ids that it has seen.
        let mut ids = HashSet::new();
        self.check_events(self.webhook.iter().filter(|event| ids.insert(&event.id)).collect(), &mut webhook);
        compare_tables(&self.tables, &self.mirror, &mut mirror);

        let places = [("change tables", stored), ("file", file), ("webhook", webhook), ("mirror", mirror)];
        let describe = |(place, findings): (&'static str, Findings)| {
            findings
                .0
                .into_iter()
                .map(move |(kind, (count, first))| format!("{place}: {kind} ({count}), first {first}"))
        };
        places.into_iter().flat_map(describe).collect()
    }

    fn check_events(&self, events: Vec<&Event>, findings: &mut Findings) {
        for event in &events {
            match event.reason.as_deref() {
                Some("gap") => findings.add("false gap", event),
                Some(_) if event.source.table != "scratch" => findings.add("needless resync", event),
                _ => {}
            }
        }
        let changes: Vec<_> = events.iter().filter_map(|event| event.captured_change()).collect();
        compare_changes(&self.committed, &changes, findings);
        compare_tables(&self.tables, &replay(&events), findings);
    }
}

impl Change {
    fn key(&self) -> Option<(&str, i64)> {
        let row = self.after.as_ref().or(self.before.as_ref())?;
        Some((&self.table, row.key_in(&self.table)))
    }

    fn content(&self) -> (&str, &Option<Row>, &Option<Row>) {
        (&self.table, &self.before, &self.after)
    }
}

impl Row {
    fn key_in(&self, table: &str) -> i64 {
        if table == "keyless" { self.v } else { self.id.into() }
    }
}

impl Event {
    fn captured_change(&self) -> Option<Change> {
        let is_change = matches!(self.op, 'c' | 'u' | 'd') || self.reason.as_deref() == Some("truncate");
        (is_change && self.source.table != "tracked").then(|| Change {
            table: self.source.table.clone(),
            commit: self.source.commit_lsn.clone().unwrap_or_default(),
            before: Row::deserialize(&self.before).ok(),
            after: self.after.clone(),
        })
    }
}

/// Each change must come once, with its transaction, and after the earlier changes of its row.
fn compare_changes(committed: &[Change], arrived: &[Change], findings: &mut Findings) {
    // Truncations are all alike, so a content has a list of places, the earliest last.
    let mut due: HashMap<_, Vec<usize>> = HashMap::new();
    committed.iter().enumerate().rev().for_each(|(place, change)| due.entry(change.content()).or_default().push(place));
    let (mut latest, mut begun, mut open) = (HashMap::new(), HashSet::new(), None);
    for change in arrived {
        match due.get_mut(&change.content()).map(Vec::pop) {
            None => findings.add("never committed", change),
            Some(None) => findings.add("twice", change),
            Some(Some(place)) => {
                if latest.insert(change.key(), place) > Some(place) {
                    findings.add("out of order", change);
                }
                let transaction = (&committed[place].commit, &change.commit);
                if open.replace(transaction) != Some(transaction) && !begun.insert(transaction.0) {
                    findings.add("torn transaction", change);
                }
            }
        }
    }
    let mut lost: Vec<_> = due.into_values().flatten().collect();
    lost.sort_unstable();
    lost.into_iter().for_each(|place| findings.add("lost", &committed[place]));
}

/// Applies events as a consumer does.
fn replay(events: &[&Event]) -> Tables {
    let mut tables: BTreeMap<&str, BTreeMap<i64, Row>> = BTreeMap::new();
    for Event { op, source, before, after, .. } in events {
        let rows = tables.entry(&source.table).or_default();
        match (op, after) {
            ('t', _) => rows.clear(),
            (_, Some(row)) => _ = rows.insert(row.key_in(&source.table), row.clone()),
            (_, None) => _ = before["id"].as_i64().map(|id| rows.remove(&id)),
        }
    }
    tables.into_iter().map(|(name, rows)| (name.to_owned(), rows.into_values().collect())).collect()
}

fn compare_tables(source: &Tables, copy: &Tables, findings: &mut Findings) {
    for (name, rows) in source {
        let mut due: HashSet<_> = rows.iter().collect();
        for row in copy.get(name).into_iter().flatten().filter(|row| !due.remove(row)) {
            findings.add("extra row", (name, row));
        }
        due.into_iter().for_each(|row| findings.add("missing row", (name, row)));
    }
}
