//! The application: transactions and DDL, sent straight to whichever server is the primary.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::Duration,
};

use rand::{Rng, rngs::StdRng, seq::IndexedRandom};
use wakeline_sandbox::run;

use crate::rig::Rig;

/// What a writer may meet with no Wakeline at all: a deadlock, a duplicate key, a demoted server.
const EXPECTED_ERRORS: [&str; 3] = ["40P01", "23505", "25006"];

/// Blames Wakeline if the application's statements fail for any other reason.
pub fn keep_running(rig: &Rig, script: fn(&mut StdRng) -> String, mut random: StdRng, done: &AtomicBool) {
    while !done.load(Ordering::Relaxed) {
        let mut psql = rig.primary().client("psql");
        psql.args(["-XqAtw", "-v", "ON_ERROR_STOP=1", "-v", "VERBOSITY=verbose"]);
        if let Err(error) = run(&mut psql, &script(&mut random)) {
            let error = error.to_string();
            if error.contains("ERROR:") && !EXPECTED_ERRORS.iter().any(|code| error.contains(code)) {
                rig.wakeline.blame(format!("the application failed: {error}"));
            }
            thread::sleep(Duration::from_millis(100));
        }
    }
}

/// Transactions that overlap, so that they commit in another order than they began.
pub fn write(random: &mut StdRng) -> String {
    let mut script = String::new();
    for _ in 0..20 {
        script += "BEGIN; INSERT INTO keyless (id) VALUES (1);";
        for _ in 0..random.random_range(1..4) {
            script += &statement(random);
        }
        script += &format!("SELECT pg_sleep({});", random.random_range(0.0..0.15));
        script += &match random.random_range(0..10) {
            0 => "ROLLBACK;\n".to_owned(),
            1 => format!("SAVEPOINT s; {} ROLLBACK TO s; COMMIT;\n", statement(random)),
            _ => "COMMIT;\n".to_owned(),
        };
    }
    script
}

fn statement(random: &mut StdRng) -> String {
    let table = ["plain", "scratch", "tracked", "parted"].choose(random).expect("there are tables");
    let id = random.random_range(0..200);
    // The long note is stored out of line, where an update that leaves it alone does not log it.
    let note = ["NULL", "''", r#"E'tab\t "é" \\'"#, "md5(random()::text)", "repeat(md5(random()::text), 70)"];
    let note = note.choose(random).expect("there are notes");
    let touch = format!("UPDATE {table} SET v = nextval('versions')");
    match random.random_range(0..200) {
        0 => format!("{touch};"),
        // A row that moves to another partition fails whoever waits for it.
        1..15 if *table != "parted" => {
            format!("{touch}, id = id + 1 WHERE id = {id} AND NOT EXISTS (SELECT FROM {table} WHERE id = {id} + 1);")
        }
        1..50 => format!("DELETE FROM {table} WHERE id = {id};"),
        50..110 => format!("{touch} WHERE id = {id};"),
        _ => format!(
            "INSERT INTO {table} (id, note) VALUES ({id}, {note}) ON CONFLICT (id) DO UPDATE SET v = excluded.v, note = excluded.note;"
        ),
    }
}

/// Only `scratch` gets DDL that changes rows, so only it may be resynced.
pub fn alter(random: &mut StdRng) -> String {
    let table = ["plain", "parted", "tracked"].choose(random).expect("there are tables");
    let id = random.random_range(1000..i32::MAX);
    let ddl = match random.random_range(0..7) {
        0 | 1 => format!("ALTER TABLE {table} ADD c{id} int; SELECT pg_sleep(0.5); ALTER TABLE {table} DROP c{id};"),
        2 => format!(
            "BEGIN; CREATE TABLE parted_{id} PARTITION OF parted FOR VALUES FROM ({id}) TO ({id} + 1);
             INSERT INTO parted (id) VALUES ({id}); {};",
            if random.random_bool(0.3) { "COMMIT" } else { "ROLLBACK" }
        ),
        3 => "TRUNCATE scratch;".to_owned(),
        4 => "ALTER TABLE scratch ALTER extra TYPE int USING extra + 1;".to_owned(),
        5 => format!("BEGIN; ALTER TABLE {table} ADD c{id} int DEFAULT 1; DELETE FROM {table} WHERE id < 5; ROLLBACK;"),
        _ => format!("CREATE INDEX i{id} ON {table} (v); DROP INDEX i{id};"),
    };
    format!("SELECT pg_sleep(1.5); {ddl}")
}
