//! The examples in the README and the manual.

use std::{fs, path::Path};

use crate::support::*;

const EXAMPLE_URL: &str = "postgres://app@localhost/shop";

/// The contents of a page's code blocks in one language.
pub fn blocks(page: &str, language: &str) -> Vec<String> {
    let text = fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(page)).unwrap();
    let opening = format!("{language}\n");
    let blocks: Vec<_> =
        text.split("```").skip(1).step_by(2).filter_map(|block| block.strip_prefix(&opening)).collect();
    assert!(!blocks.is_empty(), "{page} has no {language} block");
    blocks.into_iter().map(str::to_owned).collect()
}

/// Runs each `wakeline` command of a page, in order, as the owner of a shop's database.
fn run_commands(page: &str) -> (Database, Wakeline) {
    let db = Database::postgres14();
    db.sql(
        "CREATE TABLE orders (id int PRIMARY KEY, status text); INSERT INTO orders VALUES (7, 'new');
         CREATE TABLE customers (id int PRIMARY KEY)",
    );
    let wakeline = Wakeline::empty();
    for line in blocks(page, "sh").concat().lines().filter(|line| line.starts_with("wakeline ")) {
        assert!(!line.replace(EXAMPLE_URL, "").contains("://"), "only the test's own server may be reached: {line}");
        let line = line.split(" #").next().unwrap().trim().replace(EXAMPLE_URL, &db.url());
        let mut process = wakeline.shell(&format!("exec {line}"));
        if line.starts_with("wakeline run") && !line.contains("--once") {
            process.until("an event", |process| {
                !process.output().is_empty() && !wakeline.read("changes.jsonl").is_empty()
            });
            process.stop("INT");
        } else {
            process.expect_exit(0);
        }
    }
    (db, wakeline)
}

#[test]
fn the_readme_leads_to_a_first_event() {
    let (db, wakeline) = run_commands("README.md");
    assert_eq!(story(&wakeline.events_in("changes.jsonl")), "r7");

    db.sql("UPDATE orders SET status = 'paid'");
    wakeline.ok("run --once");
    let (real, shown) = (&wakeline.events_in("changes.jsonl")[1], &blocks("README.md", "json")[0]);
    let shown: serde_json::Value = serde_json::from_str(shown).unwrap();
    for field in ["op", "key", "before", "after", "changed"] {
        assert_eq!(shown[field], real[field]);
    }
    assert!(blocks("README.md", "sql").iter().all(|query| db.sql(query).contains("paid")));
}

#[test]
fn the_examples_of_each_command_run() {
    run_commands("docs/commands.md");
}

#[test]
fn the_example_files_load() {
    for example in blocks("docs/configuration.md", "toml") {
        // Looking for a pipeline reads and checks the whole file, and connects to nothing.
        let wakeline = Wakeline::with_file(example).with_variable("DB_PASSWORD", "p@ss;word");
        assert_says!(wakeline.exits(2, "resync nonesuch"), "there is no pipeline `nonesuch`");
    }
}
