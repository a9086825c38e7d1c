//! A model of one SQL Server database on three nodes, at the level of facts and actions.

use jiff::{SignedDuration, Timestamp};
use wakeline_core::{Feed, Position, Problem, health::*};

pub const NODES: [&str; 3] = ["n1", "n2", "n3"];
pub const DAY: i64 = 24 * 60;

/// Times are minutes from the start. The application commits in every one of them.
#[derive(Debug, Clone, Default)]
pub struct World {
    pub now: i64,
    pub primary: usize,
    pub jobs: [Jobs; 3],
    /// The settings that the running capture job started with.
    pub running_with: Option<CaptureTuning>,
    pub memo: Memo,
    pub agent_down: bool,
    pub replica_down: bool,
    /// The name of an action that always fails.
    pub refused: Option<&'static str>,
    /// Capture has taken every commit up to this time.
    pub captured: i64,
    /// Cleanup has deleted every commit before this time.
    pub purged: i64,
    /// A consumer has read every commit up to this time.
    pub consumer: Option<i64>,
    pub consumer_reads: bool,
}

impl World {
    pub fn time(&self) -> Timestamp {
        Timestamp::UNIX_EPOCH + SignedDuration::from_mins(self.now)
    }

    pub fn observe(&self) -> Facts {
        let problem = |what: &str| Problem { what: what.to_owned(), fix: "ask a person".to_owned() };
        let lag = (self.now - self.captured) as f64 * 60.0;
        let unread = |read: i64| Unread {
            name: "reader".to_owned(),
            feed: Feed::Capture,
            position: Position::Version(read),
            age_seconds: (read < self.captured).then(|| (self.now - read.max(self.purged)) as f64 * 60.0),
        };
        let primary = Primary {
            node: NODES[self.primary].to_owned(),
            memo: self.memo.clone(),
            jobs: self.jobs[self.primary],
            obstacle: (self.agent_down.then(|| Obstacle::NoRunner(problem("Agent is down"))))
                .or(self.replica_down.then(|| Obstacle::WaitingForReplica(problem("a replica is down")))),
            progress: Progress { lag_seconds: Some(lag), caught_up: lag == 0.0, ..Progress::default() },
            consumers: self.consumer.map(unread).into_iter().collect(),
            ..Primary::default()
        };
        let standby = |index: usize| Standby {
            node: NODES[index].to_owned(),
            jobs: Some(self.jobs[index]),
            ..Standby::default()
        };
        Facts {
            now: self.time(),
            primary: Some(primary),
            standbys: (0..3).filter(|it| *it != self.primary).map(standby).collect(),
        }
    }

    pub fn act(&mut self, node: &str, action: &Action) -> Result<(), String> {
        if self.refused == Some(action.name()) {
            return Err("permission denied".to_owned());
        }
        let index = NODES.iter().position(|name| *name == node).unwrap();
        assert_eq!(index != self.primary, *action == Action::Quiet, "{action:?} on the wrong node");
        let jobs = &mut self.jobs[index];
        match action.clone() {
            Action::Remember(memo) => self.memo = *memo,
            Action::CreateCapture(tuning) => {
                assert_eq!(jobs.tuning.capture, None);
                let default = CaptureTuning { maxtrans: 500, maxscans: 10, continuous: true, pollinginterval: 5 };
                (jobs.tuning.capture, jobs.capture_enabled) = (Some(tuning.unwrap_or(default)), true);
            }
            Action::CreateCleanup(tuning) => {
                assert_eq!(jobs.tuning.cleanup, None);
                (jobs.tuning.cleanup, jobs.cleanup_enabled) = (Some(tuning), true);
            }
            Action::TuneCapture(tuning) => *jobs.tuning.capture.as_mut().unwrap() = tuning,
            Action::TuneCleanup(tuning) => *jobs.tuning.cleanup.as_mut().unwrap() = tuning,
            Action::EnableCapture => jobs.capture_enabled = true,
            Action::EnableCleanup => jobs.cleanup_enabled = true,
            Action::StartCapture => {
                assert!(!self.agent_down && jobs.activity == Activity::Stopped);
                (jobs.activity, self.running_with) = (Activity::Running, Some(jobs.tuning.capture.unwrap()));
            }
            Action::StopCapture => (jobs.activity, self.running_with) = (Activity::Stopped, None),
            Action::Quiet => *jobs = Jobs { tuning: jobs.tuning, ..Jobs::default() },
            other => panic!("{other:?} has no place on SQL Server"),
        }
        Ok(())
    }

    pub fn fail_over(&mut self, to: usize) {
        if to != self.primary {
            let old = &mut self.jobs[self.primary];
            if old.activity == Activity::Running {
                old.activity = Activity::Retrying;
            }
            (self.primary, self.running_with) = (to, None);
            self.jobs[to].activity = Activity::Stopped;
        }
    }

    /// Capture takes twice as many commits as arrive, and fifty times as many when boosted.
    pub fn pass(&mut self, minutes: i64) {
        self.now += minutes;
        if let Some(tuning) = self.running_with.filter(|_| !self.agent_down && !self.replica_down) {
            self.captured = self.now.min(self.captured + minutes * if tuning.pollinginterval == 0 { 50 } else { 2 });
        }
        if self.consumer_reads {
            self.consumer = self.consumer.map(|read| self.captured.min(read + minutes * 3));
        }
    }

    /// As SQL Server does it: from the newest captured commit, whatever anyone has read.
    pub fn clean_up(&mut self) {
        let jobs = self.jobs[self.primary];
        if let Some(cleanup) = jobs.tuning.cleanup.filter(|_| jobs.cleanup_enabled && !self.agent_down) {
            self.purged = self.purged.max(self.captured - cleanup.retention);
        }
    }
}
