//! `kill -9` and server crashes under load. Every update adds one to a counter, so a change that
//! is lost or repeated breaks that row's run of numbers.

use std::{collections::HashMap, sync::Arc, thread, time::Duration};

use rand::{Rng, SeedableRng, rngs::StdRng};
use wakeline_sandbox::Postgres;

use crate::support::*;

const ROWS: usize = 20_000;
const SOURCE: &str = "capture = ['public.counters']";

fn check(major: u32) {
    let server = Arc::new(Postgres::new(major).unwrap());
    let db = Database::on(server.clone(), "postgres");
    db.sql(&format!(
        "CREATE TABLE counters (id int PRIMARY KEY, n int NOT NULL);
         INSERT INTO counters SELECT id, 0 FROM generate_series(1, {ROWS}) id; ANALYZE counters"
    ));
    // At this rate the snapshot outlasts the first crashes.
    let wakeline = Wakeline::new(&db, SOURCE, "batch_size = 100\nmax_rate = 500");
    wakeline.ok("apply --yes");

    let mut random = StdRng::seed_from_u64(major.into());
    let size = || wakeline.path("out.jsonl").metadata().map_or(0, |file| file.len());
    let update = "UPDATE counters SET n = n + 1 WHERE id";
    let statements =
        vec![format!("{update} = $any;").repeat(5), format!("{update} BETWEEN $any * 900 AND $any * 900 + 40")];
    thread::scope(|scope| {
        let _writer = Writer::start(scope, &db, statements);
        for round in 0..10 {
            if round == 3 {
                assert!(wakeline.events().iter().filter(|event| event["op"] == "r").count() < ROWS);
                wakeline.configure(&db, SOURCE, "batch_size = 100");
            }
            if round == 6 {
                wakeline.ok("run --once");
            }
            let (mut run, before) = (wakeline.start("run"), size());
            if round % 4 != 3 {
                run.until("more events", |_| size() != before && size() > 0);
            }
            thread::sleep(Duration::from_millis(random.random_range(0..400)));
            if round % 3 == 1 {
                server.crash().unwrap();
                server.start().unwrap();
                let before = size();
                run.until("the same process to carry on", |_| size() != before);
            }
        }
    });
    wakeline.ok("run --once");

    let updates = db.sql("SELECT sum(n) FROM counters");
    for operation in [3, 4] {
        let query = format!(
            "SELECT count(*), count(DISTINCT (id, n)) FROM cdc.public_counters_ct WHERE __$operation = {operation}"
        );
        assert_eq!(db.sql(&query), format!("{updates}|{updates}"));
    }

    let events = wakeline.events();
    assert_unique_ids(&events);
    assert_replays(&events, &db, "counters");
    let (mut snapshot, mut runs) = (HashMap::new(), HashMap::new());
    for event in &events {
        let [id, n] = ["id", "n"].map(|column| event["after"][column].as_i64().unwrap_or_else(|| panic!("{event}")));
        if event["op"] == "r" {
            assert_eq!(snapshot.insert(id, n), None, "row {id} is in the snapshot twice");
        } else {
            let (_, last) = runs.entry(id).or_insert((n, n - 1));
            assert_eq!(n, std::mem::replace(last, n) + 1, "row {id}");
        }
    }
    assert_eq!(snapshot.len(), ROWS);
    assert!(runs.len() > 100, "the workload did too little");
    assert!(runs.iter().all(|(id, (first, _))| *first <= snapshot[id] + 1), "the stream starts after the snapshot");
}

#[test]
fn each_change_is_stored_and_delivered_once_on_postgres14() {
    check(14);
}

#[test]
fn each_change_is_stored_and_delivered_once_on_postgres18() {
    check(18);
}
