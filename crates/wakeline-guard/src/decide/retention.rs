//! Holds back a cleanup that knows only commit times, by raising its retention.
//!
//! Invariant: the retention in force covers every change for its full retention from when it was
//! captured, and every unread change up to `max_retention` from then, with a margin for the guard's
//! own absence. It is raised before capture restarts, because the cleanup mark leaps as capture catches up.

use jiff::{SignedDuration, Timestamp};
use wakeline_core::{
    Feed,
    health::{Action, Backlog, Cleanup, Memo, Primary, TrackingHold},
};

use super::{Chain, Repair, format_minutes};
use crate::GuardSettings;

const DAY: i64 = 24 * 60;
/// The most that SQL Server accepts: a hundred years.
const LONGEST: i64 = 52_594_800;

pub fn hold_capture(memo: &mut Memo, now: Timestamp, primary: &Primary, settings: &GuardSettings) {
    let Some(retention) = memo.saved.cleanup.map(|cleanup| cleanup.retention) else { return };
    let step = (retention / 4).clamp(60, DAY);
    note_backlog(&mut memo.backlogs, now, primary, retention, step);
    let within = |backlog: &Backlog, minutes| {
        backlog.cleared_at.is_none_or(|cleared| now.duration_since(cleared) < SignedDuration::from_mins(minutes))
    };
    memo.backlogs.retain(|backlog| within(backlog, settings.max_retention_minutes(retention)));

    let owed = memo.backlogs.iter().filter(|backlog| within(backlog, retention)).map(|backlog| backlog.delay_minutes);
    let least = retention + owed.chain(memo.boosted_since.map(|_| step)).max().unwrap_or(0);
    let limit = consumer_limit(memo, retention, settings);
    let present = memo.held_retention.unwrap_or(retention);
    let held = cover(retention, least, present, oldest_unread(primary, Feed::Capture).map(|(_, age)| age), limit);
    memo.held_retention = (held > retention).then_some(held);
}

/// The age by commit time, in minutes, up to which unread changes are kept.
pub(crate) fn consumer_limit(memo: &Memo, retention: i64, settings: &GuardSettings) -> i64 {
    let delay = memo.backlogs.iter().map(|backlog| backlog.delay_minutes).max().unwrap_or(0);
    settings.max_retention_minutes(retention) + delay
}

/// Opens, lengthens or closes the record of the backlog that capture is working on.
fn note_backlog(backlogs: &mut Vec<Backlog>, now: Timestamp, primary: &Primary, retention: i64, step: i64) {
    let Some(lag) = primary.progress.lag_seconds.map(|lag| (lag / 60.0) as i64) else { return };
    let open = backlogs.pop_if(|backlog| backlog.cleared_at.is_none()).map(|backlog| backlog.delay_minutes);
    let late = lag >= (retention / 10).clamp(1, 60);
    if late || (open.is_some() && !primary.progress.caught_up) {
        let delay_minutes = open.unwrap_or(0).max((lag / step + 1) * step);
        backlogs.push(Backlog { delay_minutes, cleared_at: None });
    } else if let Some(delay_minutes) = open {
        backlogs.retain(|earlier| earlier.delay_minutes > delay_minutes);
        backlogs.push(Backlog { delay_minutes, cleared_at: Some(now) });
    }
}

/// The retention to have, of at least `least`. `present` stands while it is within a wide band, so that
/// a consumer that hovers near a threshold causes no string of changes.
fn cover(retention: i64, least: i64, present: i64, unread: Option<i64>, limit: i64) -> i64 {
    let (margin, stride) = (retention / 4 + 1, retention.max(DAY));
    let bound = |minutes: i64| minutes.min(limit).max(least).min(LONGEST);
    let Some(age) = unread.filter(|age| age + 2 * margin > retention) else { return bound(0) };
    if (bound(age + margin)..=bound(age + margin + 2 * stride)).contains(&present) {
        present
    } else if age + margin > least {
        bound(age + margin + stride)
    } else {
        bound(0)
    }
}

/// The slowest consumer of a feed, and the age in minutes of what it has yet to read.
pub fn oldest_unread(primary: &Primary, feed: Feed) -> Option<(&str, i64)> {
    let consumers = primary.consumers.iter().filter(|consumer| consumer.feed == feed);
    let ages = consumers.filter_map(|consumer| Some((consumer.name.as_str(), (consumer.age_seconds? / 60.0) as i64)));
    ages.max_by_key(|(_, age)| *age)
}

pub fn hold_tracking(memo: &mut Memo, primary: &Primary, settings: &GuardSettings) {
    let Some(found) = primary.tracking_retention else { return memo.tracking_hold = None };
    // Any value but the guard's own, old or new, is the DBA's.
    let own = memo.tracking_hold.filter(|hold| found == hold.held || Some(found) == hold.replacing);
    let (saved, present) = own.map_or((found, found), |hold| (hold.saved, hold.held));
    let unread = oldest_unread(primary, Feed::Track).map(|(_, age)| age);
    let held = cover(saved, saved, present, unread, settings.max_retention_minutes(saved));
    let replacing = (found != held).then_some(found);
    memo.tracking_hold = (held != saved || replacing.is_some()).then_some(TrackingHold { saved, held, replacing });
}

/// The retention settings that no job holds.
pub fn outside_jobs(primary: &Primary, memo: &Memo, settings: &GuardSettings) -> Chain {
    let mut chain = Chain::new();
    // Only once the database remembers the value to go back to.
    let remembered = memo.tracking_hold.filter(|hold| primary.memo.tracking_hold == Some(*hold));
    if let Some(hold) = remembered.filter(|hold| hold.replacing.is_some()) {
        let why = match oldest_unread(primary, Feed::Track).filter(|_| hold.held > hold.saved) {
            Some((name, age)) => format!("{name} has not read changes that are {} old", format_minutes(age)),
            None => "no consumer needs the longer retention".to_owned(),
        };
        let what = format!("set Change Tracking's retention to {}", format_minutes(hold.held));
        chain.push(Repair::new(&primary.node, Action::SetTrackingRetention(hold.held), what, why));
    }
    if let (Cleanup::Waits { max_retention }, Some(_)) = (primary.cleanup, settings.max_retention) {
        let wanted = settings.max_retention_minutes(1).min(LONGEST);
        if max_retention != Some(wanted) {
            let what = format!("set max_retention to {}", format_minutes(wanted));
            chain.push(Repair::new(&primary.node, Action::SetMaxRetention(wanted), what, "the configuration differs"));
        }
    }
    chain
}
