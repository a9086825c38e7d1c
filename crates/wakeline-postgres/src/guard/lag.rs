//! How long changes have been waiting, from a server that does not say when its log was written.
//!
//! The last captured commit only bounds the lag: the database may have been idle for hours since, while
//! others filled the log. So each look notes where the log ended, and later looks see what capture has passed.

use std::{
    collections::{HashMap, VecDeque},
    sync::Mutex,
    time::{Duration, Instant},
};

use serde::Deserialize;
use tokio::time::sleep;
use wakeline_core::{Result, health::Progress};

use crate::{connection::Connection, lsn::Lsn};

/// Idle capture leaves a little log unpassed, since storing a position would make more.
const SLACK: u64 = 32 << 10;
/// Capture follows the stream within this many bytes, and treats more as a backlog.
const NEAR: u64 = 16 << 20;
/// Seconds within which capture passes log that holds nothing for it.
const PROMPT: f64 = 4.0;
const NOTES: usize = 1000;

#[derive(Deserialize)]
struct Position {
    stored: Option<Lsn>,
    flushed: Lsn,
    since_last_commit: Option<f64>,
}

/// For each database: when the log was seen to end where, oldest first.
#[derive(Default)]
pub struct LogTimes(Mutex<HashMap<String, VecDeque<(Instant, Lsn)>>>);

impl LogTimes {
    /// `pace` is the job's polling interval in seconds, or `None` if capture is not running.
    pub async fn progress(&self, connection: &mut Connection, database: &str, pace: Option<f64>) -> Result<Progress> {
        loop {
            let position: Position = connection.row(sql!("guard/position"), &[]).await?;
            let Some(stored) = position.stored else { return Ok(Progress::default()) };
            let backlog = position.flushed.bytes_after(stored);
            let (at_most, at_least) = self.note(database, stored, position.flushed);
            let prompt = PROMPT + pace.unwrap_or(0.0);
            let is_fresh = position.since_last_commit.is_some_and(|age| age < prompt / 2.0) && backlog < 4 * NEAR;
            let is_keeping_up = at_most.is_some() && at_least < prompt && backlog < NEAR;
            let caught_up = pace.is_some() && (is_fresh || is_keeping_up);
            // A first look cannot tell idle from stuck. A few seconds can.
            if pace.is_some() && !caught_up && at_most.is_none() && at_least < PROMPT && backlog < 4 * NEAR {
                sleep(Duration::from_millis(100)).await;
                continue;
            }
            let lag = position.since_last_commit.into_iter().chain(at_most).min_by(f64::total_cmp);
            return Ok(Progress {
                position: Some(stored.into()),
                lag_seconds: Some(if is_keeping_up && !is_fresh { 0.0 } else { lag.unwrap_or(at_least).max(0.0) }),
                caught_up,
                backlog_bytes: Some(backlog),
                log_end: Some(position.flushed.0),
                ..Progress::default()
            });
        }
    }

    /// Returns the age of the newest note that capture has passed, and of the oldest that it has not.
    fn note(&self, database: &str, stored: Lsn, flushed: Lsn) -> (Option<f64>, f64) {
        let mut all = self.0.lock().unwrap();
        let notes = all.entry(database.to_owned()).or_default();
        // A failover can take the log back.
        notes.retain(|(_, end)| *end <= flushed);
        let is_passed = |note: &(Instant, Lsn)| note.1.bytes_after(stored) <= SLACK;
        notes.push_back((Instant::now(), flushed));
        while notes.get(1).is_some_and(is_passed) {
            notes.pop_front();
        }
        if notes.len() > NOTES {
            notes.remove(NOTES / 2);
        }
        let age = |note: &(Instant, Lsn)| note.0.elapsed().as_secs_f64();
        (
            notes.front().filter(|note| is_passed(note)).map(age),
            notes.iter().find(|note| !is_passed(note)).map_or(0.0, age),
        )
    }
}
