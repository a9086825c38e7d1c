//! How long to wait after an error, and when to give up.

use std::time::{Duration, Instant};

use wakeline_core::{Error, ErrorKind, Result};

use super::Mode;

/// `Mode::Once` gives up after this many pauses without progress, or this long.
const PAUSES: u32 = 6;
pub(super) const LONG: Duration = Duration::from_secs(30);

pub(super) struct Backoff {
    first: Duration,
    mode: Mode,
    failures: u32,
    since: Instant,
}

impl Backoff {
    pub fn new(first: Duration, mode: Mode) -> Self {
        Self { first, mode, failures: 0, since: Instant::now() }
    }

    /// Call after progress.
    pub fn reset(&mut self) {
        self.failures = 0;
    }

    /// Logs the error and returns the pause, or returns the error as a lasting one.
    pub fn after(&mut self, error: Error) -> Result<Duration> {
        if self.failures == 0 {
            self.since = Instant::now();
        }
        if self.mode == Mode::Once && (self.failures >= PAUSES || self.since.elapsed() > LONG) {
            return Err(if error.is_transient() { Error { kind: ErrorKind::Failed, ..error } } else { error });
        }
        let pause = (self.first * (1 << self.failures.min(PAUSES))).mul_f64(rand::random_range(0.75..1.0));
        self.failures = self.failures.saturating_add(1);
        tracing::warn!("{}; going on in {:.1} s", error.message, pause.as_secs_f64());
        Ok(pause)
    }
}
