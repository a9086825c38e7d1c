use wakeline_standin::{Edition, Platform, StandIn};

use crate::{Script, capturing};

const CAPTURED: &str = "SELECT COUNT(*) FROM cdc.dbo_t_CT";
const RUNNING: &str = "SELECT COUNT(*) FROM msdb.dbo.sysjobactivity WHERE start_execution_date IS NOT NULL AND stop_execution_date IS NULL";
const WAIT: &str = "SELECT log_reuse_wait_desc FROM sys.databases WHERE name = 'app'";

#[test]
fn jobs_stay_behind_in_a_failover_and_give_up() {
    let server = capturing(StandIn::builder().nodes(2));
    server.create_group("ag", &["app"], &["node1", "node2"]);
    server.rows("INSERT t (id) VALUES (1) EXEC standin.run_capture");
    server.fail_over("ag", "node2");
    let new = server.node(1);
    assert_ne!(new.rows("SELECT DB_ID()"), server.rows("SELECT DB_ID()"));
    assert_eq!(
        new.rows("SELECT sys.fn_hadr_is_primary_replica('app'), sys.fn_hadr_is_primary_replica('msdb')"),
        "1,NULL"
    );
    assert_eq!(server.error("DELETE t"), 3906);
    assert_eq!(new.error("EXEC sys.sp_cdc_help_jobs"), 22993);

    new.rows("INSERT t (id) VALUES (2)");
    server.advance_clock(120);
    assert_eq!([new.rows(CAPTURED), new.rows(WAIT)], ["1", "REPLICATION"]);
    assert_ne!(server.rows(RUNNING), "0", "a job that waits to retry looks as if it ran");
    server.advance_clock(1200);
    assert_eq!(
        server.rows(&format!(
            "{RUNNING} AND job_id IN (SELECT job_id FROM msdb.dbo.cdc_jobs WHERE job_type = 'capture')"
        )),
        "0"
    );
    new.rows("EXEC sys.sp_cdc_add_job 'capture' EXEC standin.advance_clock 0");
    assert_eq!(server.rows(CAPTURED), "2");
}

#[test]
fn a_lagging_secondary_holds_capture_and_loses_changes() {
    let server = capturing(StandIn::builder().nodes(2));
    server.rows("EXEC standin.create_group 'ag', 'app', 'node1,node2', @asynchronous = 'node2'");
    server.suspend_replica("ag", "node2");
    assert_eq!(server.rows(&format!("INSERT t (id) VALUES (1) EXEC standin.run_capture {CAPTURED}")), "0");
    assert_eq!(server.rows(&format!("DBCC TRACEON (1448, -1) EXEC standin.run_capture {CAPTURED}")), "1");
    assert_eq!(server.node(1).error("ALTER AVAILABILITY GROUP ag FAILOVER"), 41142);
    server.node(1).rows("ALTER AVAILABILITY GROUP ag FORCE_FAILOVER_ALLOW_DATA_LOSS");
    assert_eq!(server.rows(CAPTURED), "0");
}

#[test]
fn unread_log_fills_until_a_file_is_added() {
    let server = capturing(StandIn::builder());
    server.rows("BACKUP DATABASE app TO DISK = 'full' ALTER DATABASE app MODIFY FILE (NAME = app_log, MAXSIZE = 1MB) EXEC sys.sp_cdc_stop_job");
    let fill = "WHILE 1 = 1 BEGIN INSERT t (id) SELECT value FROM GENERATE_SERIES(1, 500) DELETE t END";
    assert_eq!(server.error(fill), 9002);
    assert_eq!(server.error("BACKUP LOG app TO DISK = 'log' INSERT t (id) VALUES (0)"), 9002);
    assert_eq!(server.error("EXEC standin.run_capture"), 9002);
    server.rows("ALTER DATABASE app ADD LOG FILE (NAME = spill, FILENAME = '/spill/a.ldf', SIZE = 8MB) EXEC standin.run_capture");
    assert_eq!(server.error("ALTER DATABASE app REMOVE FILE spill"), 5042);
    server.rows("EXEC standin.run_capture BACKUP LOG app TO DISK = 'log' ALTER DATABASE app REMOVE FILE spill");
    assert_eq!(server.rows(WAIT), "NOTHING");
}

#[test]
fn agent_runs_scheduled_steps_until_it_dies() {
    let server = capturing(StandIn::builder());
    server.rows(
        "CREATE TABLE runs (id int IDENTITY)
         EXEC msdb.dbo.sp_add_job 'j'
         EXEC msdb.dbo.sp_add_jobstep @job_name = 'j', @step_name = 's', @command = 'INSERT app..runs DEFAULT VALUES'
         EXEC msdb.dbo.sp_add_jobschedule @job_name = 'j', @name = 'hourly', @freq_type = 4, @freq_subday_type = 8, @freq_subday_interval = 1
         EXEC msdb.dbo.sp_add_jobserver @job_name = 'j'",
    );
    server.advance_clock(3600);
    server.stop_agent();
    let runs = server.rows("SELECT COUNT(*) FROM runs");
    assert_ne!(runs, "0");
    server.rows("INSERT t (id) VALUES (1) EXEC standin.advance_clock 3600");
    assert_eq!([server.rows("SELECT COUNT(*) FROM runs"), server.rows(CAPTURED)], [runs, "0".into()]);
    assert_ne!(server.rows(RUNNING), "0", "a dead Agent's job looks as if it ran");
    server.start_agent();
    assert_eq!(server.rows(&format!("EXEC standin.advance_clock 0 {CAPTURED}")), "1");
}

#[test]
fn azure_has_a_scheduler_and_no_msdb() {
    let server = capturing(StandIn::builder().platform(Platform::AzureSqlDatabase));
    assert_eq!(server.rows(&format!("INSERT t (id) VALUES (1) EXEC standin.advance_clock 20 {CAPTURED}")), "1");
    assert_eq!(
        server.rows(
            "SELECT maxscans, continuous, SERVERPROPERTY('EngineEdition') FROM cdc.cdc_jobs WHERE job_type = 'capture'"
        ),
        "100,0,5"
    );
    assert_eq!(server.error("SELECT * FROM msdb.dbo.sysjobs"), 40515);
    assert_eq!(server.error("USE master"), 40508);
    assert_eq!(server.error("ALTER DATABASE app MODIFY (SERVICE_OBJECTIVE = 'S1')"), 22872);
}

#[test]
fn rds_and_express_limit_who_enables() {
    assert_eq!(capturing(StandIn::builder().platform(Platform::Rds)).error("EXEC sys.sp_cdc_disable_db"), 22902);
    assert_eq!(StandIn::builder().edition(Edition::Express).start().error("EXEC sys.sp_cdc_enable_db"), 22988);
}

#[test]
fn the_manual_lists_every_switch() {
    let manual = include_str!("../../../../docs/stand-in.md");
    for (name, on, meaning) in wakeline_standin::SWITCHES {
        let line = format!("| `{name}` | {} | {meaning} |", if on { "on" } else { "off" });
        assert!(manual.contains(&line), "{line}");
    }
}
