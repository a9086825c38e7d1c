//! How capture stands in one database.

use jiff::Timestamp;
use serde::Serialize;

use crate::{Consumer, Feed, Position, TableName};

/// A figure that the engine or the login cannot give is `None`.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Status {
    pub database: String,
    /// Whether either feed is set up.
    pub enabled: bool,
    /// How far capture has got.
    pub position: Option<Position>,
    /// How long committed changes have been waiting for capture. Zero on an idle database.
    pub lag_seconds: Option<f64>,
    /// The log that capture has yet to read.
    pub backlog_bytes: Option<u64>,
    /// Over capture's recent scans.
    pub changes_per_second: Option<f64>,
    pub retention_minutes: Option<i64>,
    pub jobs: Vec<JobStatus>,
    pub tables: Vec<TableStatus>,
    pub consumers: Vec<ConsumerStatus>,
    /// What is wrong now, such as capture's latest error.
    pub problems: Vec<String>,
}

#[derive(Debug, Clone, Serialize)]
pub struct JobStatus {
    /// `capture` or `cleanup`.
    pub name: String,
    pub state: JobState,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum JobState {
    Running,
    /// Waiting for its schedule.
    Scheduled,
    Stopped,
    Missing,
    Unknown,
}

#[derive(Debug, Clone, Serialize)]
pub struct TableStatus {
    pub name: TableName,
    pub feed: Feed,
    pub instance: Option<String>,
    /// Each way in which the table now differs from its instance, such as `column note was added`.
    pub drift: Vec<String>,
}

#[derive(Debug, Clone, Serialize)]
pub struct ConsumerStatus {
    #[serde(flatten)]
    pub consumer: Consumer,
    pub registered_at: Option<Timestamp>,
    /// The commit time of the oldest change that it has not read. `None` if it has read all.
    pub oldest_unread: Option<Timestamp>,
}
