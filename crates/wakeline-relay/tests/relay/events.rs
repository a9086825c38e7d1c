//! The format of events.

use std::sync::Arc;

use serde_json::json;
use wakeline_core::*;
use wakeline_relay::Encoder;

use crate::rig::lines;

fn batch(stamp: u64, key: Vec<usize>) -> Batch {
    let kinds = [("id", ColumnType::Int32), ("a \"b\"", ColumnType::Text), ("total", ColumnType::Decimal)];
    let columns = kinds.map(|(name, kind)| Column { name: name.into(), kind, source_type: String::new() }).into();
    let mut batch = Batch::default();
    let table = batch.add_table(&Arc::new(Table { name: TableName::new("public", "orders"), columns, key }));
    let time = "2027-01-02T06:53:30.067Z".parse().unwrap();
    batch.push_commit(Commit { position: Position::Wal(0x1BAF048), time, stamp, context: None });
    let [before, after] = [[Value::Absent, Value::Null], [Value::Text(b"x\n"), Value::Text(b"1.50")]].map(|values| {
        let row = batch.start_row();
        [Value::Text(b"7")].into_iter().chain(values).for_each(|value| batch.push_value(value));
        row
    });
    batch.mark_changed(after, 2);
    let (before, after, sequence) = (Some(before), Some(after), Some(1));
    let update = Entry { op: Op::Update, table, sequence, before, after, knows_changed: true };
    batch.push(update);
    batch.push(Entry { op: Op::Delete, after: None, ..update });
    batch.push(Entry { op: Op::Insert, before: None, ..update });
    batch.push(Entry { op: Op::Truncate, before: None, after: None, ..update });
    batch.push(Entry { op: Op::Read, before: None, ..update });
    batch.push(Entry { op: Op::Read, before: None, after: before, ..update });
    batch
}

fn encode(batch: &Batch) -> Vec<serde_json::Value> {
    let mut out = Vec::new();
    Encoder::new("postgresql", "shop", "app").write_lines(batch, &mut out);
    lines(&out)
}

#[test]
fn an_update_has_the_whole_envelope() {
    let mut event = encode(&batch(1, vec![0])).remove(0);
    assert!(event["ts_ms"].take().is_i64());
    // Consumers store ids, so this one must stay as it is.
    let expected = json!({
        "id": "83fa19744798c1f30d99a7422ba57d84", "op": "u", "key": { "id": 7 },
        "before": { "id": 7, "total": null }, "after": { "id": 7, "a \"b\"": "x\n", "total": "1.50" },
        "changed": ["total"], "ts_ms": null,
        "source": { "connector": "postgresql", "name": "shop", "db": "app", "schema": "public", "table": "orders",
            "ts_ms": 1798872810067u64, "snapshot": "false", "commit_lsn": "0/1BAF048" },
    });
    assert_eq!(event, expected);
}

#[test]
fn what_does_not_apply_is_null() {
    let events = encode(&batch(1, vec![]));
    assert!(events.iter().all(|event| event["key"].is_null()));
    assert!(events[1]["after"].is_null() && events[2]["before"].is_null() && events[2]["changed"].is_null());
    assert_eq!((&events[3]["op"], &events[3]["reason"]), (&json!("t"), &json!("truncate")));
}

#[test]
fn ids_differ_between_operations_histories_and_rows_that_took_one_place() {
    let events = [1, 2].map(|stamp| encode(&batch(stamp, vec![]))).concat();
    // Four changes in each history, and two snapshot rows that are the same in both.
    assert_eq!(events.iter().map(|event| event["id"].to_string()).collect::<std::collections::BTreeSet<_>>().len(), 10);
}
