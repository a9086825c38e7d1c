//! Setting a database up: what the user wants, and the plan that gets there.

use std::{collections::BTreeMap, time::Duration};

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use crate::{Feed, Result, Status, TableName};

/// Planning only reads, so a plan can be shown, or refused, before anything changes.
#[async_trait]
pub trait Admin: Send + Sync {
    /// The user's tables, or those that `patterns` match (see `Source::tables`).
    async fn catalog(&self, patterns: Option<&[String]>) -> Result<Vec<CatalogTable>>;

    /// Plans to make the database match `spec`. It never drops anything, and is empty once it has run.
    async fn plan_apply(&self, spec: &SourceSpec) -> Result<Plan>;

    /// Plans to turn off both feeds of a table, or of the whole database. A consumer with
    /// unread changes is a problem, unless `force` is set.
    async fn plan_disable(&self, table: Option<&str>, force: bool) -> Result<Plan>;

    /// Plans to bring capture in line with tables whose columns changed.
    async fn plan_evolve(&self, request: &Evolve) -> Result<Plan>;

    /// Runs the steps of a plan that has no problems.
    async fn execute(&self, plan: &Plan) -> Result<()>;

    async fn status(&self) -> Result<Status>;
}

#[derive(Debug, Clone, Serialize)]
pub struct CatalogTable {
    pub name: TableName,
    /// The name as a user would type it, quoted where the engine needs that.
    pub quoted: String,
    pub has_key: bool,
    pub feeds: Vec<Feed>,
}

/// What the configuration asks of a database. Whatever is `None` keeps the server's value.
#[derive(Debug, Clone, Default)]
pub struct SourceSpec {
    pub capture: Option<Vec<String>>,
    pub track: Option<Vec<String>>,
    pub retention: Option<Duration>,
    /// By table name, as the user typed it.
    pub tables: BTreeMap<String, TableSettings>,
    pub jobs: JobSettings,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TableSettings {
    pub instance: Option<String>,
    pub role: Option<String>,
    pub filegroup: Option<String>,
    pub index: Option<String>,
    pub columns: Option<Vec<String>>,
    pub net_changes: Option<bool>,
    pub track_columns_updated: Option<bool>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct JobSettings {
    pub maxtrans: Option<i32>,
    pub maxscans: Option<i32>,
    pub continuous: Option<bool>,
    /// In seconds.
    pub pollinginterval: Option<i64>,
    pub threshold: Option<i64>,
    /// Five cron fields.
    pub cleanup_schedule: Option<String>,
}

#[derive(Debug, Clone, Default)]
pub struct Evolve {
    /// As the user typed it. `None` means every table that has drifted.
    pub table: Option<String>,
    /// Drop superseded instances that every consumer has passed.
    pub drop_old: bool,
    /// DDL to run on `table`, of a kind that the server refuses while it is captured.
    pub ddl: Option<String>,
    /// Nobody is watching: touch only instances that Wakeline made, and plan no step with a warning.
    pub unattended: bool,
}

#[derive(Debug, Clone, Default, Serialize)]
pub struct Plan {
    /// Every unmet prerequisite. While there is one, no step runs.
    pub problems: Vec<Problem>,
    pub steps: Vec<Step>,
    /// What the user should know, such as a computed column that is left out.
    pub notes: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Problem {
    pub what: String,
    pub fix: String,
}

#[derive(Debug, Clone, Serialize)]
pub struct Step {
    pub summary: String,
    /// Complete, with its terminator, so that the steps in order make a script for psql or SSMS.
    pub sql: String,
    /// Set if the step destroys data or restricts the application: what the user must agree to.
    pub warning: Option<String>,
}

impl Plan {
    pub fn problem(&mut self, what: impl Into<String>, fix: impl Into<String>) {
        self.problems.push(Problem { what: what.into(), fix: fix.into() });
    }

    pub fn step(&mut self, summary: impl Into<String>, sql: impl Into<String>, warning: Option<String>) {
        self.steps.push(Step { summary: summary.into(), sql: sql.into(), warning });
    }
}
