//! How long remains before the log fills, the data files fill, or unread changes expire.

use std::collections::VecDeque;

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;
use wakeline_core::{
    Feed,
    health::{Cleanup, Primary, Space, Unread},
};

use crate::{GuardSettings, Mode, decide::consumer_limit};

/// A rate taken over less than this says more about one burst than about the hours ahead.
const SHORTEST_SAMPLE: f64 = 60.0;
const WINDOW: SignedDuration = SignedDuration::from_hours(1);

/// In seconds. `None` means that it is not heading there, or that nothing tells.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
pub struct Forecast {
    pub log_full_in: Option<f64>,
    pub data_full_in: Option<f64>,
    /// For the slowest consumer.
    pub unread_expires_in: Option<f64>,
}

/// The recent growth of one database. Its first forecast rests on the backlog alone.
#[derive(Debug, Default)]
pub struct Trend {
    log: Growth,
    data: Growth,
}

impl Trend {
    pub fn forecast(&mut self, now: Timestamp, primary: &Primary, settings: &GuardSettings) -> Forecast {
        let (log, progress) = (&primary.log, primary.progress);
        let lag = progress.lag_seconds.filter(|lag| *lag >= SHORTEST_SAMPLE);
        // A log that capture does not hold is reused at the next backup or checkpoint, however fast it grows.
        let held = log.space.filter(|_| log.held_by_capture && lag.is_some());
        let since_stall = || Some(progress.backlog_bytes.or(Some(held?.used))? as f64 / lag?);
        let log_rate = self.log.rate(now, held).or_else(since_stall);
        let data_rate = self.data.rate(now, primary.data);
        let expiries = primary.consumers.iter().filter_map(|consumer| expiry(primary, consumer, settings));
        Forecast {
            log_full_in: time_left(held, log_rate),
            data_full_in: time_left(primary.data, data_rate),
            unread_expires_in: expiries.map(|(left, _)| left).min_by(f64::total_cmp),
        }
    }
}

fn time_left(space: Option<Space>, bytes_per_second: Option<f64>) -> Option<f64> {
    Some(space?.room? as f64 / bytes_per_second.filter(|rate| *rate > 0.0)?)
}

/// The seconds until cleanup may take a consumer's oldest unread change, and the whole time that it is given.
pub(crate) fn expiry(primary: &Primary, consumer: &Unread, settings: &GuardSettings) -> Option<(f64, f64)> {
    let (memo, guarded) = (&primary.memo, settings.mode == Mode::Repair);
    let found = primary.jobs.tuning.cleanup.map(|cleanup| cleanup.retention);
    let limit = match (primary.cleanup, consumer.feed) {
        (Cleanup::Waits { max_retention: Some(limit) }, _) => limit.max(found?),
        (Cleanup::Waits { max_retention: None }, _) => GuardSettings::default().max_retention_minutes(found?),
        (Cleanup::Blind, Feed::Capture) if guarded || memo.held_retention.is_some() => {
            consumer_limit(memo, memo.saved.cleanup.map(|saved| saved.retention).or(found)?, settings)
        }
        (Cleanup::Blind, Feed::Capture) => found?,
        (Cleanup::Blind, Feed::Track) => match memo.tracking_hold {
            Some(hold) => settings.max_retention_minutes(hold.saved),
            None if guarded => settings.max_retention_minutes(primary.tracking_retention?),
            None => primary.tracking_retention?,
        },
    } as f64
        * 60.0;
    Some(((limit - consumer.age_seconds?).max(0.0), limit))
}

#[derive(Debug, Default)]
struct Growth(VecDeque<(Timestamp, u64)>);

impl Growth {
    /// Adds a sample, and returns the bytes gained each second over the window.
    fn rate(&mut self, now: Timestamp, space: Option<Space>) -> Option<f64> {
        if space.is_none() || self.0.back().is_some_and(|(at, _)| *at > now) {
            self.0.clear();
        }
        let used = space?.used;
        self.0.push_back((now, used));
        while self.0.get(1).is_some_and(|(at, _)| now.duration_since(*at) > WINDOW) {
            self.0.pop_front();
        }
        let (since, then) = self.0[0];
        let seconds = now.duration_since(since).as_secs_f64();
        (seconds >= SHORTEST_SAMPLE).then(|| (used as f64 - then as f64) / seconds)
    }
}
