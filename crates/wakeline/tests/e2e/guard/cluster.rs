//! SQL Server stand-in nodes whose CDC was set up by hand, as for some other tool.

use wakeline_standin::{Builder, Node, StandIn};

use crate::support::{Wakeline, wait_for};

pub const DAY: i64 = 86_400;
/// As `Cluster::jobs` shows them: maxtrans, maxscans, pollinginterval and retention, with 30 days.
pub const TUNED: &str = "40000 7 1 43200";

pub struct Cluster {
    pub stand_in: StandIn,
    /// Guards the whole server.
    pub wakeline: Wakeline,
}

pub fn text(node: &Node, database: &str, query: &str) -> String {
    let rows = node.sql(database, query).unwrap_or_else(|error| panic!("{error}\nin: {query}"));
    rows.into_iter().flatten().map(Option::unwrap_or_default).collect::<Vec<_>>().join(" ")
}

impl Cluster {
    pub fn start(builder: Builder) -> Self {
        let stand_in = builder.start();
        let file = format!("[server.prod]\nurl = '{}'\n[guard]\ninterval = '200ms'", stand_in.url(""));
        Self { stand_in, wakeline: Wakeline::with_file(file) }
    }

    /// A database with one captured table, and jobs that run with the given retention in minutes.
    pub fn add(&self, node: &Node, database: &str, retention: i64) {
        node.value("master", &format!("CREATE DATABASE [{}]", database.replace(']', "]]")));
        let script = format!(
            "CREATE TABLE dbo.orders (id int IDENTITY PRIMARY KEY, note varchar(4000));
             EXEC sys.sp_cdc_enable_db;
             EXEC sys.sp_cdc_enable_table @source_schema = N'dbo', @source_name = N'orders', @role_name = NULL;
             EXEC sys.sp_cdc_change_job @job_type = N'capture', @maxtrans = 40000, @maxscans = 7, @pollinginterval = 1;
             EXEC sys.sp_cdc_change_job @job_type = N'cleanup', @retention = {retention};"
        );
        node.value(database, &script);
        node.run_capture(database);
    }

    pub fn tick(&self) {
        self.wakeline.ok("run --once");
    }

    pub fn actions(&self, database: &str) -> String {
        super::actions(&self.wakeline, &format!("--database '{database}'")).join(" ")
    }

    pub fn findings(&self) -> String {
        super::findings(&self.wakeline, "").join("\n")
    }
}

pub fn jobs(node: &Node, database: &str) -> String {
    let query = "SELECT SUM(maxtrans), SUM(maxscans), SUM(pollinginterval), SUM(retention) FROM msdb.dbo.cdc_jobs \
                 WHERE database_id = DB_ID()";
    text(node, database, query)
}

/// How many of a database's jobs are enabled, and how many are running.
pub fn awake(node: &Node, database: &str) -> String {
    let query = format!(
        "SELECT COUNT(CASE WHEN j.enabled = 1 THEN 1 END),
                COUNT(CASE WHEN a.start_execution_date IS NOT NULL AND a.stop_execution_date IS NULL THEN 1 END)
         FROM msdb.dbo.cdc_jobs c JOIN msdb.dbo.sysjobs j ON j.job_id = c.job_id
         LEFT JOIN msdb.dbo.sysjobactivity a ON a.job_id = c.job_id AND a.session_id = (SELECT MAX(session_id) FROM msdb.dbo.syssessions)
         WHERE c.database_id = DB_ID(N'{database}')"
    );
    text(node, "master", &query)
}

pub fn stop_capture(node: &Node, database: &str) {
    wait_for("the job to run", || awake(node, database).ends_with('1'));
    node.value(database, "EXEC sys.sp_cdc_stop_job");
    wait_for("the job to stop", || awake(node, database).ends_with('0'));
}

pub fn insert(node: &Node, database: &str) {
    node.value(database, "INSERT INTO dbo.orders (note) VALUES ('x')");
}

pub fn changes(node: &Node, database: &str) -> String {
    text(node, database, "SELECT COUNT(*) FROM cdc.dbo_orders_CT")
}

/// Capture takes a new row by itself, and every row that was ever inserted is still in the change table.
#[track_caller]
pub fn assert_captures_all(node: &Node, database: &str) {
    insert(node, database);
    let rows = text(node, database, "SELECT COUNT(*) FROM dbo.orders");
    wait_for("every change", || {
        node.advance_clock(5);
        changes(node, database) == rows
    });
}
