//! What the guard keeps inside each database, so that it fails over with it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// Boosts and holds are laid over `saved` and never written into it, so ending one restores the settings.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Memo {
    /// The job settings that the DBA wants.
    pub saved: Tuning,
    /// The primary whose jobs are known to match this memo. Only there is a difference a DBA's edit.
    /// It is cleared before the guard changes a job, and set afterwards.
    pub applied_on: Option<String>,
    pub boosted_since: Option<Timestamp>,
    /// The retention, in minutes, that holds cleanup back.
    pub held_retention: Option<i64>,
    pub backlogs: Vec<Backlog>,
    pub tracking_hold: Option<TrackingHold>,
    pub paused_until: Option<Timestamp>,
}

/// The settings of both jobs. `None` means that there is no such job, or that nothing is known of it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Tuning {
    pub capture: Option<CaptureTuning>,
    pub cleanup: Option<CleanupTuning>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct CaptureTuning {
    pub maxtrans: i64,
    pub maxscans: i64,
    pub continuous: bool,
    /// In seconds.
    pub pollinginterval: i64,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct CleanupTuning {
    /// In minutes.
    pub retention: i64,
    pub threshold: i64,
}

/// Changes that were captured late, and are owed their full retention from then.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Backlog {
    /// None of them waited longer than this for capture.
    pub delay_minutes: i64,
    /// When capture finished with them.
    pub cleared_at: Option<Timestamp>,
}

/// Change Tracking's retention while it is raised for a slow consumer, in minutes.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct TrackingHold {
    pub saved: i64,
    pub held: i64,
    /// The value that `held` replaces, until it is known to have done so.
    pub replacing: Option<i64>,
}
