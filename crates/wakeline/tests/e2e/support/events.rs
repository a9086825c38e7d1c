//! What a consumer does with events.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::Database;

pub fn parse_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

pub fn of_table(events: &[Value], table: &str) -> Vec<Value> {
    events.iter().filter(|event| event["source"]["table"] == table).cloned().collect()
}

/// Each event's operation and key, like `c1 u1 t`.
pub fn story(events: &[Value]) -> String {
    let word = |event: &Value| {
        let key = event["key"]["id"].as_i64().map(|id| id.to_string());
        event["op"].as_str().unwrap().to_owned() + &key.unwrap_or_default()
    };
    events.iter().map(word).collect::<Vec<_>>().join(" ")
}

/// The rows, by key, that applying one table's events in order leaves.
pub fn replay(events: &[Value]) -> BTreeMap<String, Value> {
    let mut rows = BTreeMap::new();
    for event in events {
        match event["op"].as_str().unwrap() {
            "t" => rows.clear(),
            "d" => drop(rows.remove(&event["key"].to_string())),
            _ => drop(rows.insert(event["key"].to_string(), event["after"].clone())),
        }
    }
    rows
}

/// Compares the table's present columns. One that an event lacks counts as null, as in a mirror that has added it.
#[track_caller]
pub fn assert_replays(events: &[Value], db: &Database, table: &str) {
    let rows = db.rows(table);
    let columns: Vec<_> = rows.first().expect("the table has rows").as_object().unwrap().keys().collect();
    let project = |row: &Value| Value::from_iter(columns.iter().map(|&name| (name, row[name].clone()))).to_string();
    let replayed = replay(events);
    let expected: BTreeSet<_> = rows.iter().map(project).collect();
    let found: BTreeSet<_> = replayed.values().map(project).collect();
    let missing: Vec<_> = expected.difference(&found).take(3).collect();
    let extra: Vec<_> = found.difference(&expected).take(3).collect();
    assert!(missing.is_empty() && extra.is_empty(), "only in {table}: {missing:?}\nonly in its events: {extra:?}");
    assert_eq!(replayed.len(), rows.len());
}

#[track_caller]
pub fn assert_unique_ids(events: &[Value]) {
    let mut ids = BTreeSet::new();
    events.iter().for_each(|event| assert!(ids.insert(event["id"].as_str().unwrap()), "delivered twice: {event}"));
}
