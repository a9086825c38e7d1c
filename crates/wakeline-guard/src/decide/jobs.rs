//! Brings jobs in line with the memo.
//!
//! The order is the argument, and a crash may fall between any two steps:
//! 1. Remember the intent, with `applied_on` cleared, so that nothing below is taken for a DBA's edit.
//! 2. Set retention, then capture's settings, making jobs that are missing. Cleanup is never started.
//! 3. Stop a capture job that runs with old settings.
//! 4. Remember that the jobs match.
//! 5. Enable jobs and start capture, which is thus never done under a retention that is too short.

use jiff::Timestamp;
use wakeline_core::{
    Feed,
    health::{Action, Activity, CaptureTuning, Driver, Memo, Obstacle, Primary, Standby},
    units::format_seconds,
};

use super::{Chain, Note, Repair, format_minutes, memo, retention};
use crate::GuardSettings;

pub fn on_primary(now: Timestamp, primary: &Primary, memo: &Memo, settings: &GuardSettings) -> Chain {
    let node = &primary.node;
    let (mut changes, mut starts) = (Chain::new(), Chain::new());
    if primary.driver != Driver::None {
        changes.extend(tune_cleanup(primary, memo));
        changes.extend(tune_capture(primary, memo));
        let retuned = changes.iter().any(|repair| matches!(repair.action, Action::TuneCapture(_)));
        let stop = stop(primary, memo, retuned);
        starts = start(primary, memo, settings, stop.is_some());
        changes.extend(stop);
        // The scheduler's state cannot be read, so its pause ends before the memo forgets it.
        if primary.driver == Driver::Scheduler && primary.memo.paused_until.is_some() && memo.paused_until.is_none() {
            let resume = Repair::new(node, Action::StartCapture, "resume the scheduler", "the pause has ended");
            return vec![resume, remember(now, primary, Memo { paused_until: None, ..primary.memo.clone() })];
        }
    }

    let applied_on = if memo::is_settled(primary) { primary.memo.applied_on.clone() } else { Some(node.clone()) };
    let applied = Memo { applied_on, ..memo.clone() };
    let mut chain = Chain::new();
    if !changes.is_empty() {
        let intent = Memo { applied_on: None, ..memo.clone() };
        chain.extend((intent != primary.memo).then(|| remember(now, primary, intent)));
        chain.append(&mut changes);
        chain.push(Repair::routine(node, Action::Remember(Box::new(applied))));
    } else if applied != primary.memo {
        chain.push(remember(now, primary, applied));
    }
    chain.append(&mut starts);
    chain
}

fn remember(now: Timestamp, primary: &Primary, memo: Memo) -> Repair {
    let before = &primary.memo;
    let note = |action, what: String, why: &str| Some(Note { action, what, why: why.to_owned(), down_seconds: None });
    let note = match (before.paused_until, memo.paused_until) {
        (old, Some(until)) if old != Some(until) => {
            note("pause", format!("pause until {until:.0}"), "it was asked for")
        }
        (Some(until), None) if until > now => note("resume", "end the pause".into(), "it was asked for"),
        (Some(_), None) => note("resume", "end the pause".into(), "the pause has expired"),
        _ if before.saved == memo.saved => None,
        _ => {
            let retention =
                memo.saved.cleanup.map(|cleanup| format!("retention {}", format_minutes(cleanup.retention)));
            let saved: Vec<_> = memo.saved.capture.map(describe).into_iter().chain(retention).collect();
            let why = if memo::is_settled(primary) { "the jobs were edited" } else { "nothing was saved yet" };
            note("save_settings", format!("save {}", saved.join(", ")), why)
        }
    };
    Repair { note, ..Repair::routine(&primary.node, Action::Remember(Box::new(memo))) }
}

fn describe(CaptureTuning { maxtrans, maxscans, pollinginterval, .. }: CaptureTuning) -> String {
    format!("maxtrans {maxtrans}, maxscans {maxscans}, pollinginterval {pollinginterval}")
}

/// Puts the failover, if there was one, in front of a reason.
fn because(primary: &Primary, reason: &str) -> String {
    match &primary.memo.applied_on {
        Some(before) if !memo::is_settled(primary) => format!("after the failover from {before}, {reason}"),
        _ => reason.to_owned(),
    }
}

fn behind(primary: &Primary) -> String {
    format!("capture is {} behind", format_seconds(primary.progress.lag_seconds.unwrap_or_default()))
}

fn tune_cleanup(primary: &Primary, memo: &Memo) -> Option<Repair> {
    let wanted = memo::in_force(memo, primary.driver).cleanup?;
    let retention = format_minutes(wanted.retention);
    let Some(found) = primary.jobs.tuning.cleanup else {
        let (what, why) = (format!("create the cleanup job, with retention {retention}"), "the cleanup job is missing");
        return Some(Repair::new(&primary.node, Action::CreateCleanup(wanted), what, because(primary, why)));
    };
    let slowest = retention::oldest_unread(primary, Feed::Capture);
    let (verb, why) = match (memo.held_retention, slowest) {
        _ if found == wanted => return None,
        (None, _) if primary.memo.held_retention.is_some() => ("restore", "nothing needs cleanup held".to_owned()),
        (None, _) => ("set", because(primary, "retention differs from the saved one")),
        _ if !primary.progress.caught_up => {
            ("hold cleanup: set", format!("{}, and is owed its retention", behind(primary)))
        }
        (_, Some((name, age))) => {
            ("hold cleanup: set", format!("{name} has not read changes that are {} old", format_minutes(age)))
        }
        _ => ("hold cleanup: set", "changes that were captured late are owed their retention".to_owned()),
    };
    Some(Repair::new(&primary.node, Action::TuneCleanup(wanted), format!("{verb} retention to {retention}"), why))
}

fn tune_capture(primary: &Primary, memo: &Memo) -> Option<Repair> {
    if primary.driver == Driver::LogReader {
        return None;
    }
    let wanted = memo::in_force(memo, primary.driver).capture;
    let Some(found) = primary.jobs.tuning.capture else {
        let what = format!("create the capture job, with {}", wanted.map_or("the server's defaults".into(), describe));
        let why = because(primary, "the capture job is missing");
        return Some(Repair::new(&primary.node, Action::CreateCapture(wanted), what, why));
    };
    let wanted = wanted.filter(|wanted| *wanted != found)?;
    let (verb, why) = match (primary.memo.boosted_since, memo.boosted_since) {
        // A DBA who eases a boost is not overruled. The edit ends with the boost.
        (Some(_), Some(_)) if memo::is_settled(primary) => return None,
        (_, Some(_)) => ("boost capture to", because(primary, &behind(primary))),
        (Some(_), None) if primary.progress.caught_up => ("restore", "capture has caught up".to_owned()),
        (Some(_), None) => ("restore", "the boost has ended".to_owned()),
        (None, None) => ("set", because(primary, "capture's settings differ from the saved ones")),
    };
    Some(Repair::new(&primary.node, Action::TuneCapture(wanted), format!("{verb} {}", describe(wanted)), why))
}

fn can_run(primary: &Primary) -> bool {
    match primary.driver {
        Driver::Agent => !matches!(primary.obstacle, Some(Obstacle::NoRunner(_))),
        driver => driver == Driver::Engine,
    }
}

fn stop(primary: &Primary, memo: &Memo, retuned: bool) -> Option<Repair> {
    let running = can_run(primary) && matches!(primary.jobs.activity, Activity::Running | Activity::Retrying);
    // A guard that died midway may have changed the settings and not restarted the job.
    let interrupted = primary.memo.applied_on.is_none() && primary.memo.saved.capture.is_some();
    let why = match (memo.paused_until, primary.driver) {
        (Some(_), Driver::Scheduler) if interrupted || primary.memo.paused_until.is_none() => "capture is paused",
        (Some(_), _) if running => "capture is paused",
        (None, Driver::Agent) if running && (retuned || interrupted) => {
            "the job reads its settings only when it starts"
        }
        _ => return None,
    };
    Some(Repair::new(&primary.node, Action::StopCapture, "stop capture", why))
}

fn start(primary: &Primary, memo: &Memo, settings: &GuardSettings, stopping: bool) -> Chain {
    let (node, jobs) = (&primary.node, primary.jobs);
    let mut chain = Chain::new();
    if memo.paused_until.is_some() {
        return chain;
    }
    if jobs.tuning.cleanup.is_some() && !jobs.cleanup_enabled {
        let why = because(primary, "the cleanup job is disabled");
        chain.push(Repair::new(node, Action::EnableCleanup, "enable the cleanup job", why));
    }
    if primary.driver == Driver::Agent && jobs.tuning.capture.is_some() && !jobs.capture_enabled {
        let why = because(primary, "the capture job is disabled");
        chain.push(Repair::new(node, Action::EnableCapture, "enable the capture job", why));
    }

    let wanted = memo::in_force(memo, primary.driver).capture;
    let lag = primary.progress.lag_seconds;
    // A job that is not continuous runs on the DBA's schedule, unless that has let it fall behind.
    let due = wanted.is_none_or(|wanted| wanted.continuous) || lag > Some(settings.boost_after.as_secs_f64());
    if stopping {
        let restart = Repair::new(node, Action::StartCapture, "start capture", "it was stopped to take new settings");
        chain.push(Repair { urgent: true, ..restart });
    } else if due && can_run(primary) && (jobs.activity == Activity::Stopped || jobs.tuning.capture.is_none()) {
        let mut start =
            Repair::new(node, Action::StartCapture, "start capture", because(primary, "capture is stopped"));
        start.note.iter_mut().for_each(|note| note.down_seconds = lag.map(|lag| lag as i64));
        chain.push(start);
    } else if let (Driver::Scheduler, Some(_), Some(wanted)) = (primary.driver, memo.boosted_since, wanted) {
        chain.push(Repair::routine(node, Action::Scan(wanted)));
    }
    chain
}

pub fn on_standby(standby: &Standby) -> Chain {
    let awake = standby.jobs.is_some_and(|jobs| {
        jobs.capture_enabled || jobs.cleanup_enabled || matches!(jobs.activity, Activity::Running | Activity::Retrying)
    });
    let why = "its jobs are on, and can only fail while it is a secondary";
    awake.then(|| Repair::new(&standby.node, Action::Quiet, "stop and disable both jobs", why)).into_iter().collect()
}
