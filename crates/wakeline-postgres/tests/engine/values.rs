//! Every type is exact, and the same in a snapshot, from capture's memory, and from the change table.

use std::sync::Arc;

use serde_json::{Value, json};
use wakeline_core::{Feed, Start};
use wakeline_sandbox::Postgres;

use crate::harness::*;

on_each_version!(common_types, other_built_in_types, user_types, other_encodings);

const TYPES: &str = "CREATE TYPE mood AS ENUM ('sad', 'so, so'); CREATE DOMAIN price AS numeric(8,2) CHECK (VALUE > 0);
    CREATE TYPE pair AS (a int, b text); CREATE TYPE span AS RANGE (subtype = float8); CREATE DOMAIN ints AS int[]";

fn check(major: u32, cases: &[(&str, &str, Value)]) {
    let columns: String = cases.iter().enumerate().map(|(index, case)| format!(", c{index} {}", case.0)).collect();
    let mut db = Db::new(major, &format!("{TYPES}; CREATE TABLE t (id int PRIMARY KEY{columns})"), &["t"]);
    let mut live = db.follow(Feed::Capture, &["t"], Start::Now);
    let mut later = live.clone();
    db.captured("");
    let values: String = cases.iter().map(|case| format!(", $v${}$v$", case.1)).collect();
    db.sql(&format!("INSERT INTO t VALUES (1{values}); INSERT INTO t VALUES (2)"));
    let streamed = db.read(&mut live);
    db.stop();
    for events in [streamed, db.read(&mut later), db.snapshot("t")] {
        for (index, (kind, text, expected)) in cases.iter().enumerate() {
            let column = format!("c{index}");
            assert_eq!(
                (&events[0]["after"][&column], &events[1]["after"][&column]),
                (expected, &Value::Null),
                "{kind} {text}"
            );
        }
    }
    let foreign =
        "SELECT count(*) FROM pg_attribute WHERE attrelid = 'cdc.public_t_ct'::regclass AND atttypid >= 10000";
    assert_eq!(db.sql(foreign), "0");
}

fn common() -> Vec<(&'static str, &'static str, Value)> {
    let same = |kind, text| (kind, text, json!(text));
    vec![
        ("bool", "t", json!(true)),
        ("smallint", "-32768", json!(-32768)),
        ("bigint", "9223372036854775807", json!(i64::MAX)),
        ("oid", "4294967295", json!(u32::MAX)),
        ("real", "0.1", json!(0.1)),
        ("float8", "1.7976931348623157e308", json!(f64::MAX)),
        same("float8", "NaN"),
        same("real", "-Infinity"),
        same("numeric", "NaN"),
        same("numeric", "Infinity"),
        same("numeric", "-0.00000000012300"),
        same("numeric", "100000000"),
        same("numeric", "12345678901234567890123456789012345678901234.5"),
        ("numeric(8,2)", "0", json!("0.00")),
        same("date", "infinity"),
        ("date", "0044-03-15 BC", json!("-000043-03-15")),
        same("time", "24:00:00"),
        ("timetz", "01:00:00.5+02", json!("23:00:00.5Z")),
        ("timestamp", "1999-12-31 23:59:59.999999", json!("1999-12-31T23:59:59.999999")),
        same("timestamp", "-infinity"),
        ("timestamptz", "2027-01-02 01:00+05:30", json!("2027-01-01T19:30:00Z")),
        same("uuid", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"),
        ("bytea", "\\x00ff0a", json!("AP8K")),
        same("text", "tab\t line\n\r \\N \\. \"quote\" é 😀"),
        same("text", ""),
        ("char(4)", "ab", json!("ab  ")),
        same("json", "{\"b\": 1,  \"a\": 1.10}"),
        same("jsonb", "{\"a\": 1.10}"),
        ("int[]", "{{1,NULL},{3,4}}", json!([[1, null], [3, 4]])),
        ("text[]", "{}", json!([])),
        ("numeric[]", "[0:1]={1.50,NaN}", json!(["1.50", "NaN"])),
        same("mood", "so, so"),
        ("mood[]", "{sad,\"so, so\"}", json!(["sad", "so, so"])),
        ("price", "1.5", json!("1.50")),
        ("price[]", "{2}", json!(["2.00"])),
        ("ints", "{7}", json!([7])),
    ]
}

fn common_types(major: u32) {
    check(major, &common());
}

fn other_built_in_types(major: u32) {
    let same = |kind, text| (kind, text, json!(text));
    check(
        major,
        &[
            ("money", "12.34", json!("12.34")),
            same("interval", "1 year 2 mons -3 days +04:05:06.7"),
            same("inet", "127.0.0.1"),
            ("inet[]", "{::1}", json!(["::1"])),
            same("bit(3)", "101"),
            same("\"char\"", "x"),
            same("int4range", "[1,5)"),
            same("point", "(1.5,2)"),
            ("box[]", "{(1,1),(0,0);(2,2),(1,1)}", json!(["(1,1),(0,0)", "(2,2),(1,1)"])),
            same("tsvector", "'a':1 'b'"),
            same("pg_lsn", "1/2"),
        ],
    );
}

/// These have no portable binary form, so everything goes through text.
fn user_types(major: u32) {
    let same = |kind, text| (kind, text, json!(text));
    let mut cases = common();
    cases.extend([
        same("pair", "(1,\"a b\")"),
        same("pair", "(,)"),
        ("pair[]", "{\"(1,x)\"}", json!(["(1,x)"])),
        same("span", "[1.5,2)"),
        same("xml", "<a>1</a> text"),
        same("regclass", "pg_class"),
    ]);
    check(major, &cases);
}

fn other_encodings(major: u32) {
    let on = |encoding| {
        let server = Arc::new(Postgres::builder().major(major).encoding(encoding).start().unwrap());
        Db::on(server, "postgres", "CREATE TABLE t (id int PRIMARY KEY, \"né\" text)", &["t"])
    };
    let db = on("LATIN1");
    let mut follower = db.follow(Feed::Capture, &["t"], Start::Earliest);
    db.sql("INSERT INTO t VALUES (1, 'café'); SELECT pg_logical_emit_message(true, 'wakeline.context', '\\xf09f9880ff'::bytea), 1 FROM t; INSERT INTO t VALUES (2, 'à')");
    db.sql("BEGIN; SELECT pg_logical_emit_message(true, 'wakeline.context', '\\xf09f9880ff'::bytea); DELETE FROM t WHERE id = 2; COMMIT;
            BEGIN; SELECT cdc.set_change_context('José'); DELETE FROM t; COMMIT");
    let events = db.read(&mut follower);
    assert_eq!(
        brief(&events),
        ["Insert {id:1,né:café}", "Insert {id:2,né:à}", "Delete {id:2,né:à}", "Delete {id:1,né:café}"]
    );
    assert_eq!(events[3]["context"], "José");

    let db = on("SQL_ASCII");
    let mut follower = db.follow(Feed::Capture, &["t"], Start::Earliest);
    db.sql("INSERT INTO t VALUES (1, convert_from('\\xff', 'SQL_ASCII'))");
    for _ in 0..2 {
        assert_eq!(db.try_read(&mut follower).1.unwrap().message, "column né of public.t holds text that is not UTF-8");
    }
}
