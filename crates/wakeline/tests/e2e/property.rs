//! Random concurrent transactions, checked against the table itself. `WAKELINE_TEST_SEED` tries another seed.

use std::{
    collections::{BTreeMap, BTreeSet},
    env, thread,
};

use rand::{Rng, SeedableRng, rngs::StdRng};
use serde_json::{Value, json};

use crate::support::*;

const ROUNDS: usize = 4;
const WRITERS: usize = 3;
const TRANSACTIONS: usize = 25;
const COLUMNS: [&str; 4] = ["id", "qty", "body", "version"];

type Rows = BTreeMap<i64, Value>;

/// Every write takes a new `version`, so a row that was touched is a row that differs.
const TABLE: &str = "
    CREATE SEQUENCE versions;
    CREATE TABLE items (id int PRIMARY KEY, qty int, body text, version bigint NOT NULL DEFAULT nextval('versions'));
    CREATE FUNCTION noise(size int) RETURNS text LANGUAGE sql
        AS 'SELECT string_agg(md5(random()::text), '''') FROM generate_series(1, size / 32)';
    INSERT INTO items (id, qty, body) SELECT id, 0, noise(id * 600) FROM generate_series(1, 15) id";

fn statement(random: &mut StdRng) -> String {
    let [id, other] = [(); 2].map(|()| random.random_range(1..=40));
    let body = ["NULL", "''", "noise(64)", "noise(12000)"][random.random_range(0..4)];
    match random.random_range(0..12) {
        0..4 => format!("INSERT INTO items (id, qty, body) VALUES ({id}, {other}, {body}) ON CONFLICT DO NOTHING;"),
        4..6 => format!(
            "UPDATE items SET qty = nullif({other} % 4, 0), version = DEFAULT WHERE id BETWEEN {id} AND {id} + 2;"
        ),
        6 => format!("UPDATE items SET body = {body}, version = DEFAULT WHERE id = {id};"),
        7 | 8 => format!("UPDATE items SET id = {other}, version = DEFAULT WHERE id = {id};"),
        9 => format!("DELETE FROM items WHERE id = {id};"),
        10 => format!("SAVEPOINT s;\n{}\n{}\nROLLBACK TO s;", statement(random), statement(random)),
        _ => format!("SAVEPOINT s;\n{}\nRELEASE s;", statement(random)),
    }
}

/// A statement that meets a deadlock or a taken key is rolled back alone, and its transaction goes on.
fn script(random: &mut StdRng) -> String {
    let mut script = "\\set ON_ERROR_STOP off\n\\set ON_ERROR_ROLLBACK on\n".to_owned();
    for _ in 0..TRANSACTIONS {
        let statements: Vec<_> = (0..random.random_range(1..=5)).map(|_| statement(random)).collect();
        let end = if random.random_ratio(1, 5) { "ROLLBACK" } else { "COMMIT" };
        script += &format!("BEGIN;\n{}\n{end};\n", statements.join("\n"));
    }
    script
}

fn id(row: &Value) -> i64 {
    row["id"].as_i64().unwrap()
}

fn differing(before: &Value, after: &Value) -> Value {
    COLUMNS.into_iter().filter(|&column| before[column] != after[column]).collect()
}

/// Each event starts from the row that the events before it left.
fn assert_chained(mut rows: Rows, events: &[Value]) -> Rows {
    for event in events {
        let (before, after) = (&event["before"], &event["after"]);
        assert_eq!(&rows.remove(&id(&event["key"])).unwrap_or_default(), before, "{}", event["id"]);
        if event["op"] == "u" {
            assert_eq!(event["changed"], differing(before, after));
        }
        if event["op"] != "d" {
            rows.insert(id(after), after.clone());
        }
    }
    rows
}

/// The model of net changes: for each key that differs, its row before and after.
fn difference(old: &Rows, new: &Rows) -> BTreeMap<i64, [Value; 2]> {
    let pair = |&id: &i64| (id, [old, new].map(|rows| rows.get(&id).cloned().unwrap_or_default()));
    old.keys().chain(new.keys()).map(pair).filter(|(_, [before, after])| before != after).collect()
}

fn check(db: &Database, default_seed: u64) {
    let seed = env::var("WAKELINE_TEST_SEED").map_or(default_seed, |seed| seed.parse().unwrap());
    println!("seed {seed}");
    let mut random = StdRng::seed_from_u64(seed);
    db.sql(TABLE);
    let wakeline =
        Wakeline::started(db, "capture = ['public.items']\ntable.'public.items'.net_changes = true", "batch_size = 17");
    let run = wakeline.start("run").ready();

    let observe = || {
        let position = db.sql("CALL cdc.wait_for_capture('120s'); SELECT cdc.fn_cdc_get_max_lsn()");
        (position, db.rows("items").into_iter().map(|row| (id(&row), row)).collect::<Rows>())
    };
    let mut states = vec![observe()];
    for _ in 0..ROUNDS {
        let scripts: Vec<_> = (0..WRITERS).map(|_| script(&mut random)).collect();
        thread::scope(|scope| scripts.iter().for_each(|script| drop(scope.spawn(|| db.sql(script)))));
        states.push(observe());
    }
    run.stop("TERM");
    wakeline.ok("run --once");

    let events = wakeline.events();
    assert_unique_ids(&events);
    assert!(assert_chained(Rows::new(), &events) == states[ROUNDS].1, "replayed events differ from the table");
    let operations: BTreeSet<_> = events.iter().map(|event| event["op"].as_str().unwrap()).collect();
    assert!(events.len() > 100 && operations == ["c", "d", "r", "u"].into(), "the workload did too little");

    for (first, last) in (0..ROUNDS).flat_map(|first| (first + 1..=ROUNDS).map(move |last| (first, last))) {
        let ((start, old), (until, new)) = (&states[first], &states[last]);
        let (since, model) = (db.sql(&format!("SELECT cdc.fn_cdc_increment_lsn('{start}')")), difference(old, new));

        let net = parse_lines(&wakeline.ok(&format!("changes items --net --json --since {since} --until {until}")));
        assert!(assert_chained(old.clone(), &net) == *new, "changes --net, rounds {first} to {last}");
        assert_eq!(net.len(), model.len());

        let from_sql = db.rows(&format!("cdc.fn_cdc_get_net_changes_public_items('{since}', '{until}', 'all')"));
        assert_eq!(from_sql.len(), model.len());
        assert_eq!(from_sql.iter().map(id).collect::<BTreeSet<_>>(), model.keys().copied().collect());
        for row in from_sql {
            let [before, after] = &model[&id(&row)];
            let operation = if after.is_null() {
                1
            } else if before.is_null() {
                2
            } else {
                4
            };
            assert_eq!(row["__$operation"], operation, "key {}, rounds {first} to {last}", id(&row));
            assert!(
                after.is_null() || differing(&row, after) == json!([]),
                "key {}, rounds {first} to {last}",
                id(&row)
            );
        }
    }
}

#[test]
fn events_and_net_changes_agree_with_the_table_on_postgres14() {
    check(&Database::postgres14(), 14);
}

#[test]
fn events_and_net_changes_agree_with_the_table_on_postgres18() {
    check(&Database::postgres18(), 18);
}
