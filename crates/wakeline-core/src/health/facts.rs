//! How one database stands at one moment. A figure that the engine or the login cannot give is `None`.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Finding, Memo, Tuning};
use crate::{Feed, Position, Problem};

#[derive(Debug, Clone, Default, Serialize)]
pub struct Facts {
    /// By the database's clock, so that all guards agree on what has expired.
    pub now: Timestamp,
    /// `None` if no host that answered is the primary.
    pub primary: Option<Primary>,
    pub standbys: Vec<Standby>,
}

#[derive(Debug, Clone, Default, Serialize)]
pub struct Primary {
    pub node: String,
    pub memo: Memo,
    pub driver: Driver,
    pub jobs: Jobs,
    /// Why capture cannot get on, whatever its job's state says.
    pub obstacle: Option<Obstacle>,
    pub progress: Progress,
    pub log: Log,
    /// The space that change tables grow into.
    pub data: Option<Space>,
    pub cleanup: Cleanup,
    /// Change Tracking's retention in minutes, where the server cleans up with no regard for consumers.
    pub tracking_retention: Option<i64>,
    pub consumers: Vec<Unread>,
    /// The latest stretch of history that was lost.
    pub gap: Option<RecordedGap>,
    pub failover_slot: Option<FailoverSlot>,
    /// The checks that the login lacks the rights for, each with its grant.
    pub unknown: Vec<Finding>,
}

/// What fills the change tables.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Driver {
    /// A job that reads its settings when it starts.
    #[default]
    Agent,
    /// Replication's Log Reader. There must be no capture job.
    LogReader,
    /// The platform, at a fixed cadence. Extra scans are the only way to go faster.
    Scheduler,
    /// Wakeline's own engine, which follows its settings as they change.
    Engine,
    /// Nothing, and rightly so: no table is captured.
    None,
    /// The login may not see the jobs, so nothing can be repaired.
    Unknown,
}

/// One replica's jobs.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
pub struct Jobs {
    /// As stored. A job that is missing has no settings.
    pub tuning: Tuning,
    pub capture_enabled: bool,
    pub cleanup_enabled: bool,
    pub activity: Activity,
}

/// What the capture job is doing.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Activity {
    Running,
    /// It failed, and is waiting to try again.
    Retrying,
    #[default]
    Stopped,
    Unknown,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Obstacle {
    /// Nothing is there to run jobs: Agent, or a Wakeline process.
    NoRunner(Problem),
    /// Capture reads only what a replica has, and that replica is not taking any more.
    WaitingForReplica(Problem),
    /// Scans end in an error.
    Failing(Problem),
}

impl Obstacle {
    pub fn problem(&self) -> &Problem {
        let (Self::NoRunner(problem) | Self::WaitingForReplica(problem) | Self::Failing(problem)) = self;
        problem
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
pub struct Progress {
    /// How far capture has got.
    pub position: Option<Position>,
    /// How long committed changes have been waiting for capture. Zero on an idle database.
    pub lag_seconds: Option<f64>,
    /// Nothing is waiting beyond what one ordinary scan takes.
    pub caught_up: bool,
    /// The log that capture has yet to read.
    pub backlog_bytes: Option<u64>,
    /// Counts the log's bytes as they are written, from any origin.
    pub log_end: Option<u64>,
    /// Counts the rows that writers change in captured tables, from any origin, an update as two.
    pub rows_written: Option<u64>,
    /// Counts the rows that capture adds to change tables, from any origin.
    pub rows_captured: Option<u64>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Log {
    pub space: Option<Space>,
    /// What keeps the log from being reused, in the engine's words.
    pub held_by: Option<String>,
    pub held_by_capture: bool,
    /// At the limit it is capture that loses its place, and writers carry on.
    pub limit_drops_capture: bool,
    /// It is freed only by a log backup.
    pub needs_backup: bool,
    /// The size of its files, without a temporary one.
    pub file_bytes: Option<u64>,
    /// The path of the temporary file that a catch-up added.
    pub spill_file: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Space {
    pub used: u64,
    /// What more fits, growth included.
    pub room: Option<u64>,
}

/// How the engine's cleanup treats late changes and slow consumers.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Cleanup {
    /// It deletes by commit time alone, so the guard must hold it back.
    #[default]
    Blind,
    /// It counts from capture time, and waits for consumers up to this many minutes (`None`: the default).
    Waits { max_retention: Option<i64> },
}

/// A registered consumer.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Unread {
    pub name: String,
    pub feed: Feed,
    pub position: Position,
    /// The age of the oldest change that it has not read, as cleanup counts it. `None` if it has read all.
    pub age_seconds: Option<f64>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct RecordedGap {
    pub at: Timestamp,
    pub cause: String,
}

/// A slot on the primary that the server copies to standbys which the guard cannot reach.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct FailoverSlot {
    /// There is such a standby.
    pub wanted: bool,
    pub slot: Option<Slot>,
}

#[derive(Debug, Clone, Default, Serialize)]
pub struct Standby {
    pub node: String,
    /// Where each replica has jobs of its own.
    pub jobs: Option<Jobs>,
    /// Where each replica needs a slot of its own.
    pub slots: Option<StandbySlots>,
    /// What would go wrong if it were promoted now, of a kind that only a person can put right.
    pub unready: Vec<Problem>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
pub struct StandbySlots {
    /// Whether this standby can keep a slot that would be safe to use after a promotion.
    pub possible: bool,
    pub slot: Option<Slot>,
    /// How far this standby's own change tables go.
    pub stored: Option<Position>,
    /// It has a failover slot from its time as the primary, which keeps the server from copying the new one.
    pub stale_failover_slot: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Slot {
    /// `None` while it is being made.
    pub position: Option<Position>,
    /// The server has invalidated it.
    pub lost: bool,
}
