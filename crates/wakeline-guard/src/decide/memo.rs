//! What the database should remember next, and the job settings that follow from that.
//!
//! Invariant: a value that the guard set is never adopted as the DBA's. Values are adopted only where
//! `applied_on` vouches for the jobs, and that is cleared before the guard touches them.

use jiff::Timestamp;
use wakeline_core::health::{CaptureTuning, Cleanup, CleanupTuning, Driver, Facts, Memo, Obstacle, Primary, Tuning};

use super::{Request, retention};
use crate::GuardSettings;

pub fn next(facts: &Facts, primary: &Primary, settings: &GuardSettings, request: Request) -> Memo {
    let now = facts.now;
    let mut memo = primary.memo.clone();
    if is_settled(primary) {
        adopt_edits(&mut memo, primary);
    }
    learn(&mut memo.saved, facts, primary);

    memo.paused_until = match request {
        Request::Pause(until) => Some(until),
        Request::Resume => None,
        _ => memo.paused_until.filter(|until| *until > now),
    };
    let boost = match request {
        Request::Boost => memo.boosted_since.or(Some(now)),
        Request::EndBoost => None,
        _ => memo.boosted_since,
    };
    memo.boosted_since = boost.filter(|_| memo.saved.capture.is_some() && boost_would_help(now, primary, &memo));

    if primary.cleanup == Cleanup::Blind {
        retention::hold_capture(&mut memo, now, primary, settings);
    }
    retention::hold_tracking(&mut memo, primary, settings);
    memo
}

/// Whether the primary's jobs are the ones that the memo was last applied to.
pub fn is_settled(primary: &Primary) -> bool {
    match primary.driver {
        // These keep their settings in the database, so a failover changes nothing.
        Driver::Engine | Driver::Scheduler => primary.memo.applied_on.is_some(),
        _ => primary.memo.applied_on.as_ref() == Some(&primary.node),
    }
}

pub fn boost_would_help(now: Timestamp, primary: &Primary, memo: &Memo) -> bool {
    !primary.progress.caught_up
        && !matches!(primary.driver, Driver::LogReader | Driver::None | Driver::Unknown)
        && !matches!(primary.obstacle, Some(Obstacle::NoRunner(_) | Obstacle::WaitingForReplica(_)))
        && memo.paused_until.is_none_or(|until| until <= now)
}

/// The saved settings, with any boost and hold laid over them.
pub fn in_force(memo: &Memo, driver: Driver) -> Tuning {
    let boosted = |saved: CaptureTuning| {
        let raised = CaptureTuning { maxtrans: saved.maxtrans.max(10_000), maxscans: saved.maxscans.max(100), ..saved };
        match driver {
            Driver::Scheduler => raised,
            _ => CaptureTuning { continuous: true, pollinginterval: 0, ..raised },
        }
    };
    let held =
        |saved: CleanupTuning| CleanupTuning { retention: memo.held_retention.unwrap_or(saved.retention), ..saved };
    Tuning {
        capture: memo.saved.capture.map(|saved| if memo.boosted_since.is_some() { boosted(saved) } else { saved }),
        cleanup: memo.saved.cleanup.map(held),
    }
}

fn adopt_edits(memo: &mut Memo, primary: &Primary) {
    let (expected, found) = (in_force(memo, primary.driver), primary.jobs.tuning);
    let boosted = memo.boosted_since.is_some();
    if !boosted && memo.saved.capture.is_some() {
        memo.saved.capture = found.capture.or(memo.saved.capture);
    }
    if let (Some(saved), Some(expected), Some(found)) = (&mut memo.saved.cleanup, expected.cleanup, found.cleanup) {
        // A longer retention is kept even during a boost: undoing it would delete what the DBA wants kept.
        if found.retention > expected.retention || (found.retention < expected.retention && !boosted) {
            saved.retention = found.retention;
            memo.held_retention = None;
        }
        if !boosted {
            saved.threshold = found.threshold;
        }
    }
}

/// With nothing saved, takes the primary's capture settings and the longest retention on any replica.
fn learn(saved: &mut Tuning, facts: &Facts, primary: &Primary) {
    let standbys = facts.standbys.iter().filter_map(|standby| standby.jobs);
    let replicas: Vec<Tuning> = [primary.jobs].into_iter().chain(standbys).map(|jobs| jobs.tuning).collect();
    saved.capture = saved.capture.or_else(|| replicas.iter().find_map(|tuning| tuning.capture));
    let longest = || replicas.iter().rev().filter_map(|tuning| tuning.cleanup).max_by_key(|cleanup| cleanup.retention);
    saved.cleanup = saved.cleanup.or_else(longest);
}
