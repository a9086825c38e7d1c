//! What the guard can do, and the journal's record of it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{CaptureTuning, CleanupTuning, Memo};
use crate::Position;

/// Each can be repeated without harm. One meant for a standby does nothing if that has become the primary.
#[derive(Debug, Clone, PartialEq)]
pub enum Action {
    Remember(Box<Memo>),
    /// Adds the job without starting it. `None` takes the server's defaults.
    CreateCapture(Option<CaptureTuning>),
    /// Adds the job without starting it.
    CreateCleanup(CleanupTuning),
    TuneCapture(CaptureTuning),
    TuneCleanup(CleanupTuning),
    EnableCapture,
    EnableCleanup,
    StartCapture,
    /// Returns once the job has stopped.
    StopCapture,
    /// Scans once, beside the platform's own schedule.
    Scan(CaptureTuning),
    /// Stops and disables a standby's jobs.
    Quiet,
    /// In minutes.
    SetTrackingRetention(i64),
    /// In minutes.
    SetMaxRetention(i64),
    CreateSlot,
    /// Moves a standby's slot up to that standby's own stored position.
    AdvanceSlot,
    DropSlot,
    /// Makes capture store a position at or past this one, which on an idle database it would not.
    StoreBeyond(Position),
    CreateFailoverSlot,
    /// Moves it up to a position whose change rows every standby has.
    AdvanceFailoverSlot,
    DropFailoverSlot,
    AddSpillFile {
        path: String,
        size: u64,
        growth: u64,
    },
    /// Frees what capture has read, by a backup to this path where the log needs one.
    FreeLog(Option<String>),
    /// Shrinks the log's lasting files to this many bytes in all.
    ShrinkLog(u64),
    RemoveSpillFile,
    DropConsumer(String),
}

impl Action {
    /// The name that the journal gives it. The T-SQL watchdog writes the same ones.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Remember(_) => "save_settings",
            Self::CreateCapture(_) => "create_capture_job",
            Self::CreateCleanup(_) => "create_cleanup_job",
            Self::TuneCapture(_) => "set_capture_settings",
            Self::TuneCleanup(_) => "set_cleanup_settings",
            Self::EnableCapture => "enable_capture_job",
            Self::EnableCleanup => "enable_cleanup_job",
            Self::StartCapture => "start_capture",
            Self::StopCapture => "stop_capture",
            Self::Scan(_) => "scan",
            Self::Quiet => "quiet_jobs",
            Self::SetTrackingRetention(_) => "set_tracking_retention",
            Self::SetMaxRetention(_) => "set_max_retention",
            Self::CreateSlot => "create_slot",
            Self::AdvanceSlot => "advance_slot",
            Self::DropSlot => "drop_slot",
            Self::StoreBeyond(_) => "store_position",
            Self::CreateFailoverSlot => "create_failover_slot",
            Self::AdvanceFailoverSlot => "advance_failover_slot",
            Self::DropFailoverSlot => "drop_failover_slot",
            Self::AddSpillFile { .. } => "add_log_file",
            Self::FreeLog(_) => "free_log",
            Self::ShrinkLog(_) => "shrink_log",
            Self::RemoveSpillFile => "remove_log_file",
            Self::DropConsumer(_) => "drop_consumer",
        }
    }
}

/// A line of the journal. It is written before its action and updated after, so a crash leaves a trace.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    #[serde(skip)]
    pub id: Option<i64>,
    pub at: Timestamp,
    /// The replica that was acted on.
    pub node: String,
    pub action: String,
    pub what: String,
    pub why: String,
    /// How long capture had been down, on the entry that ends an outage.
    pub down_seconds: Option<i64>,
    /// `started`, `done`, or `failed: ` and the error.
    pub outcome: String,
}
