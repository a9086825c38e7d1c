use std::thread;

use wakeline_standin::{Node, StandIn};

use crate::Script;

/// T-SQL that waits until another session holds an application lock.
fn until_held(name: &str) -> String {
    format!(
        "DECLARE @{name} int = 0
         WHILE @{name} >= 0 BEGIN
             EXEC @{name} = sp_getapplock '{name}', 'Exclusive', 'Session', 0
             IF @{name} >= 0 BEGIN EXEC sp_releaseapplock '{name}', 'Session' WAITFOR DELAY '00:00:00.01' END
         END"
    )
}

/// Runs `meanwhile` between two parts of another session's script, and gives that script's outcome.
fn interleave(server: &Node, before: &str, meanwhile: impl FnOnce(), after: &str) -> String {
    let pause = "EXEC sp_getapplock 'paused', 'Exclusive', 'Session'
        WHILE OBJECT_ID('master.dbo.resume') IS NULL WAITFOR DELAY '00:00:00.01'";
    thread::scope(|scope| {
        let other = scope.spawn(|| server.rows(&format!("{before} {pause} {after}")));
        server.rows(&until_held("paused"));
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(meanwhile));
        server.value("master", "CREATE TABLE resume (id int)");
        outcome.unwrap();
        other.join().unwrap()
    })
}

fn with_table() -> StandIn {
    let server = StandIn::start();
    server.rows(
        "ALTER DATABASE app SET ALLOW_SNAPSHOT_ISOLATION ON CREATE TABLE t (id int PRIMARY KEY) INSERT t VALUES (1)",
    );
    server
}

#[test]
fn writers_block_only_on_the_same_row() {
    let server = with_table();
    let meanwhile = || {
        assert_eq!(server.rows("INSERT t VALUES (3) SELECT id FROM t"), "1 3");
        assert_eq!(server.error("SET LOCK_TIMEOUT 0 INSERT t VALUES (2)"), 1222);
        assert_eq!(server.error("SET LOCK_TIMEOUT 0 ALTER TABLE t ADD a int"), 1222);
    };
    assert_eq!(interleave(&server, "BEGIN TRAN INSERT t VALUES (2)", meanwhile, "COMMIT SELECT id FROM t"), "1 2 3");
}

#[test]
fn a_table_lock_keeps_writers_out() {
    let server = with_table();
    let meanwhile = || assert_eq!(server.error("SET LOCK_TIMEOUT 0 INSERT t VALUES (2)"), 1222);
    assert_eq!(interleave(&server, "BEGIN TRAN SELECT id FROM t WITH (TABLOCKX)", meanwhile, "COMMIT"), "1");
}

#[test]
fn a_snapshot_is_fixed_at_its_first_read() {
    let begin = "SET TRANSACTION ISOLATION LEVEL SNAPSHOT BEGIN TRAN";
    for (before, rows) in [(begin.to_owned(), "1 2"), (format!("{begin} SELECT id FROM t"), "1")] {
        let server = with_table();
        assert_eq!(
            interleave(&server, &before, || drop(server.rows("INSERT t VALUES (2)")), "SELECT id FROM t COMMIT"),
            rows
        );
    }
}
