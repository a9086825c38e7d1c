//! The ETA and the forecasts, against backlogs whose true end is known.

use jiff::{SignedDuration, Timestamp};
use wakeline_core::{Position, health::*};
use wakeline_guard::{Estimator, GuardSettings, Outlook, Trend};

const MB: f64 = 1e6;

/// A backlog of 1000 MB that capture reads at 1 MB a second.
#[derive(Clone, Copy)]
struct Backlog {
    /// What the application writes each second.
    arriving: f64,
    /// The lag, from the seconds that have passed and the bytes that have been read.
    lag: fn(f64, f64) -> f64,
    /// Between these bytes lies one transaction.
    huge: (f64, f64),
    counts_bytes: bool,
}

/// Ten hours of evenly spread commits.
const EVEN: Backlog = Backlog {
    arriving: 0.2 * MB,
    lag: |at, read| 5000.0 + at - read / (0.2 * MB),
    huge: (0.0, 0.0),
    counts_bytes: true,
};

impl Backlog {
    /// The outlook for each of `seconds`.
    fn outlooks(self, seconds: u32) -> Vec<Outlook> {
        let mut estimator = Estimator::default();
        let look = |second| {
            let at = f64::from(second);
            let read = if (self.huge.0..self.huge.1).contains(&(at * MB)) { self.huge.0 } else { at * MB };
            let end = 1000.0 * MB + self.arriving * at;
            let progress = Progress {
                position: Some(Position::Wal(read as u64)),
                lag_seconds: Some((self.lag)(at, read)),
                backlog_bytes: self.counts_bytes.then_some((end - read) as u64),
                log_end: Some(end as u64),
                ..Progress::default()
            };
            estimator.update(at, &Primary { progress, ..Primary::default() }).outlook
        };
        (0..seconds).map(look).collect()
    }

    /// Checks the ETA at every second from the first tenth to the last fifth.
    fn check(self, tolerance: f64) {
        let end = 1000.0 * MB / (MB - self.arriving);
        for (at, outlook) in self.outlooks((end * 0.8) as u32).into_iter().enumerate().skip(end as usize / 10) {
            let Outlook::CatchingUp { eta_seconds } = outlook else { panic!("{outlook:?} at {at}") };
            let truth = end - at as f64;
            assert!((eta_seconds / truth - 1.0).abs() < tolerance, "{eta_seconds} for {truth} at {at}");
        }
    }
}

#[test]
fn an_even_backlog_is_estimated_from_bytes_or_from_times() {
    EVEN.check(0.02);
    Backlog { counts_bytes: false, ..EVEN }.check(0.02);
}

#[test]
fn a_quiet_night_inside_the_backlog_does_not_move_the_eta() {
    Backlog { lag: |at, read| (EVEN.lag)(at, read) + if read < 400.0 * MB { 40_000.0 } else { 0.0 }, ..EVEN }
        .check(0.02);
}

#[test]
fn one_huge_transaction_is_not_taken_for_a_stall() {
    Backlog { huge: (300.0 * MB, 600.0 * MB), ..EVEN }.check(0.02);
    Backlog { huge: (300.0 * MB, 600.0 * MB), counts_bytes: false, ..EVEN }.outlooks(800)[100..]
        .iter()
        .for_each(|outlook| assert!(matches!(outlook, Outlook::CatchingUp { .. }), "{outlook:?}"));
}

#[test]
fn a_clock_change_does_not_move_the_eta() {
    let lag = |at, read| (EVEN.lag)(at, read) + if (200.0..210.0).contains(&at) { 3600.0 } else { 0.0 };
    Backlog { lag, ..EVEN }.check(0.02);
    let Outlook::CatchingUp { eta_seconds } = Backlog { lag, counts_bytes: false, ..EVEN }.outlooks(251)[250] else {
        panic!("no ETA")
    };
    assert!((eta_seconds - 1000.0).abs() < 30.0, "{eta_seconds}");
}

#[test]
fn writers_that_outrun_capture_are_named() {
    let why = "changes arrive 1.5 times as fast as capture takes them".to_owned();
    assert_eq!(Backlog { arriving: 1.5 * MB, ..EVEN }.outlooks(100)[99], Outlook::NotCatchingUp { why });
}

#[test]
fn the_log_forecast_starts_from_the_backlog_and_then_follows_growth() {
    let mut trend = Trend::default();
    let mut full_in = |minute, used: u64, held_by_capture| {
        let log = Log { space: Some(Space { used, room: Some(36_000 - used) }), held_by_capture, ..Log::default() };
        let progress = Progress { lag_seconds: Some(3600.0), backlog_bytes: Some(used), ..Progress::default() };
        let now = Timestamp::UNIX_EPOCH + SignedDuration::from_mins(minute);
        trend.forecast(now, &Primary { log, progress, ..Primary::default() }, &GuardSettings::default()).log_full_in
    };
    assert_eq!(full_in(0, 3600, true), Some(32_400.0));
    assert_eq!(full_in(10, 9600, true), Some(2640.0));
    assert_eq!(full_in(20, 20_000, false), None);
}
