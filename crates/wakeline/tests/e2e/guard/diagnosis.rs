//! What doctor makes of each way in which capture on SQL Server can look alive and not be.

use wakeline_standin::StandIn;

use super::cluster::{Cluster, DAY, awake, insert, stop_capture, text};
use crate::support::wait_for;

fn group() -> Cluster {
    let cluster = Cluster::start(StandIn::builder().nodes(2));
    cluster.add(&cluster.stand_in, "shop", 4320);
    cluster.stand_in.create_group("sales", &["shop"], &["node1", "node2"]);
    wait_for("the job to run", || awake(&cluster.stand_in, "shop") == "2 1");
    cluster
}

#[test]
fn idle_is_healthy_and_doctor_writes_nothing() {
    let cluster = group();
    cluster.stand_in.advance_clock(2 * DAY);
    assert_says!(
        cluster.wakeline.exits(1, "doctor"),
        "lag: caught up",
        "failover node2: not ready: no job settings are saved"
    );
    assert_eq!(text(&cluster.stand_in, "shop", "SELECT SCHEMA_ID(N'wakeline')"), "");
    cluster.tick();
    assert_says!(cluster.wakeline.ok("doctor"), "OK: 0 critical", "failover node2: ready while wakeline run");

    cluster.stand_in.node(1).value("master", &cluster.wakeline.ok("watchdog-sql"));
    assert_says!(cluster.wakeline.ok("doctor"), "the watchdog is installed");
    cluster.stand_in.node(1).stop_agent();
    assert_says!(cluster.findings(), "warning failover: not ready: SQL Server Agent is not running");
    assert_eq!(cluster.actions("shop"), "save_settings");
}

#[test]
fn a_retrying_job_is_told_from_a_running_one() {
    let cluster = group();
    cluster.stand_in.inject_error(8115, 3, "capture");
    insert(&cluster.stand_in, "shop");
    cluster.stand_in.advance_clock(10);
    assert_says!(cluster.findings(), "critical capture: the job is waiting to retry: capture fails with error 8115");
    (0..4).for_each(|_| cluster.stand_in.advance_clock(61));
    assert_says!(cluster.findings(), "ok capture: running on node1");
}

#[test]
fn a_dead_agent_is_noticed_whether_or_not_its_service_is_listed() {
    let cluster = group();
    cluster.stand_in.stop_agent();
    assert_says!(cluster.findings(), "critical capture: SQL Server Agent is not running on node1");
    cluster.stand_in.set_switch("agent_service_is_listed", false);
    cluster.stand_in.advance_clock(600);
    assert_says!(cluster.findings(), "critical capture: the job shows as running, but has not scanned for 10m");
}

#[test]
fn a_wait_for_a_secondary_is_named_and_not_boosted() {
    let cluster = group();
    cluster.stand_in.suspend_replica("sales", "node2");
    insert(&cluster.stand_in, "shop");
    [310, 1800].into_iter().for_each(|seconds| cluster.stand_in.advance_clock(seconds));
    cluster.tick();
    assert_says!(cluster.findings(), "critical capture: capture is waiting for secondary node2", "warning lag: 30m");
    assert_eq!(cluster.actions("shop"), "save_settings");
}

#[test]
fn a_database_that_the_log_reader_serves_gets_no_capture_job() {
    let cluster = group();
    cluster
        .stand_in
        .value("shop", "EXEC sys.sp_replicationdboption @dbname = N'shop', @optname = N'publish', @value = N'true'");
    cluster.stand_in.sql("shop", "EXEC sys.sp_cdc_drop_job @job_type = N'capture'").ok();
    cluster.tick();
    assert_says!(cluster.findings(), "ok capture: replication's Log Reader fills the change tables");
    assert_eq!(cluster.actions("shop"), "save_settings");
}

#[test]
fn the_fix_for_a_stopped_job_is_sql_that_works_and_the_traps_are_named() {
    let cluster = group();
    let table = "CREATE TABLE dbo.notes (id int PRIMARY KEY, body nvarchar(max), code varchar(9) COLLATE Cyrillic_General_CI_AS);
                 EXEC sys.sp_cdc_enable_table @source_schema = N'dbo', @source_name = N'notes', @role_name = NULL";
    cluster.stand_in.value("shop", table);
    stop_capture(&cluster.stand_in, "shop");
    assert_says!(
        cluster.findings(),
        "warning large_values: writes of a value over 64.0 kB to dbo.notes fail",
        "warning collation: dbo.notes"
    );

    let report: serde_json::Value = serde_json::from_str(&cluster.wakeline.exits(2, "doctor --json")).unwrap();
    cluster.stand_in.value("master", report["servers"][0]["databases"][0]["findings"][0]["fix"].as_str().unwrap());
    wait_for("the job to run", || awake(&cluster.stand_in, "shop") == "2 1");
}

#[test]
fn a_clock_change_adds_no_lag() {
    let cluster = Cluster::start(StandIn::builder().time_zone("America/New_York"));
    let node = &cluster.stand_in;
    let minutes = "SELECT DATEDIFF(minute, SYSUTCDATETIME(), '2040-03-11T06:55:00')";
    node.advance_clock(text(node, "master", minutes).parse::<i64>().unwrap() * 60);
    cluster.add(node, "shop", 4320);
    stop_capture(node, "shop");
    // Clocks go forward at 07:00 UTC.
    node.advance_clock(600);
    assert_says!(cluster.findings(), "ok lag: 10m");
}
