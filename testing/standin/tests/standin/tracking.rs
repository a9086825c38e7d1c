use wakeline_standin::StandIn;

use crate::Script;

const VERSIONS: &str = "SELECT CHANGE_TRACKING_MIN_VALID_VERSION(OBJECT_ID('t')), CHANGE_TRACKING_CURRENT_VERSION()";

fn tracking() -> StandIn {
    let server = StandIn::start();
    server.rows(
        "ALTER DATABASE app SET CHANGE_TRACKING = ON (CHANGE_RETENTION = 1 HOURS, AUTO_CLEANUP = ON)
         CREATE TABLE t (id int PRIMARY KEY, a int, b int)
         ALTER TABLE t ENABLE CHANGE_TRACKING WITH (TRACK_COLUMNS_UPDATED = ON)
         INSERT t (id) VALUES (1), (2), (3), (4)",
    );
    server
}

#[test]
fn changes_are_net_of_the_version_given() {
    let server = tracking();
    server.rows(
        "BEGIN TRAN; WITH CHANGE_TRACKING_CONTEXT (0xAB) UPDATE t SET b = 1 WHERE id = 1
         DELETE t WHERE id IN (2, 3) INSERT t (id) VALUES (3) COMMIT
         UPDATE t SET id = 5 WHERE id = 4",
    );
    let changes = "SELECT id, SYS_CHANGE_OPERATION, SYS_CHANGE_VERSION, SYS_CHANGE_CONTEXT,
        CHANGE_TRACKING_IS_COLUMN_IN_MASK(2, SYS_CHANGE_COLUMNS) FROM CHANGETABLE(CHANGES t, 1) AS c";
    assert_eq!(server.rows(changes), "1,U,2,0xAB,0 2,D,2,NULL,1 3,U,2,NULL,1 4,D,3,NULL,1 5,I,3,NULL,1");
    assert_eq!(server.rows("SELECT SYS_CHANGE_VERSION FROM CHANGETABLE(VERSION t, (id), (5)) AS v"), "3");
}

#[test]
fn cleanup_and_truncation_raise_the_minimum_without_an_error() {
    let server = tracking();
    server.advance_clock(3700);
    assert_eq!(server.rows("DELETE t WHERE id = 1 SELECT id FROM CHANGETABLE(CHANGES t, 0) AS c"), "1");
    assert_eq!(server.rows(VERSIONS), "1,2");
    assert_eq!(server.rows(&format!("TRUNCATE TABLE t {VERSIONS}")), "2,2");
    assert_eq!(server.error("ALTER DATABASE app SET CHANGE_TRACKING = OFF"), 22115);
}

#[test]
fn a_restore_takes_versions_back_and_forks() {
    let (server, fork) =
        (tracking(), "SELECT recovery_fork_guid FROM sys.database_recovery_status WHERE database_id = DB_ID()");
    let before = server.rows(&format!("BACKUP DATABASE app TO DISK = 'app.bak' DELETE t {fork}"));
    server.value("master", "RESTORE DATABASE app FROM DISK = 'app.bak' WITH REPLACE");
    assert_eq!(server.rows(VERSIONS), "0,1");
    assert_ne!(server.rows(fork), before);
}
