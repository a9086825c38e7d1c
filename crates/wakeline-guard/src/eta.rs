//! When capture will have caught up.
//!
//! Work is measured in bytes of log wherever the engine can, because commit times mislead: a quiet night
//! passes in a moment, a busy hour does not, and a clock change moves them all. The backlog's own size
//! misleads too, since capture writes more log than it reads. So the estimate adds up three things:
//! the log that was waiting, what writers have added and will add, and the cheap pass over capture's own writes.

use std::collections::VecDeque;

use serde::Serialize;
use wakeline_core::{
    health::{Primary, Progress},
    units::format_seconds,
};

/// What passing over a byte of capture's own writes costs, against capturing a byte of the application's.
const OWN_WRITE_COST: f64 = 0.05;
/// Seconds without progress, or without gaining, before the outlook says so.
const PATIENCE: f64 = 60.0;
/// Rates are averaged over this many seconds.
const WINDOW: f64 = 1800.0;

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Estimate {
    #[serde(flatten)]
    pub outlook: Outlook,
    pub lag_seconds: Option<f64>,
    pub backlog_bytes: Option<u64>,
    pub rows_per_second: Option<f64>,
    pub bytes_per_second: Option<f64>,
    /// The part of the whole time that has passed, from 0 to 1.
    pub done: Option<f64>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(tag = "outlook", rename_all = "snake_case")]
pub enum Outlook {
    Measuring,
    CatchingUp { eta_seconds: f64 },
    NotCatchingUp { why: String },
    CaughtUp,
}

#[derive(Debug, Clone, Copy)]
struct Sample {
    at: f64,
    progress: Progress,
}

impl Sample {
    /// How far capture has read, and where the log ends.
    fn bytes(&self) -> Option<(f64, f64)> {
        let end = self.progress.log_end? as f64;
        Some((end - self.progress.backlog_bytes? as f64, end))
    }
}

#[derive(Debug, Default)]
pub struct Estimator {
    node: String,
    began: Option<f64>,
    /// When this stretch began. It ends once capture reaches what was then the end of the log.
    stretch: Option<Sample>,
    /// One for each time that capture's position was seen to have moved, after the stretch's first.
    moves: VecDeque<Sample>,
    /// When the last stretch said that capture would finish.
    finish: Option<f64>,
}

impl Estimator {
    /// `at` is in seconds, on a clock that never jumps.
    pub fn update(&mut self, at: f64, primary: &Primary) -> Estimate {
        let sample = Sample { at, progress: primary.progress };
        if primary.progress.caught_up || primary.node != self.node {
            *self = Self { node: primary.node.clone(), ..Self::default() };
        }
        let outlook = if primary.progress.caught_up { Outlook::CaughtUp } else { self.outlook(sample, primary) };
        let elapsed = at - self.began.unwrap_or(at);
        let done = match outlook {
            Outlook::CatchingUp { eta_seconds } => Some(elapsed / (elapsed + eta_seconds).max(f64::MIN_POSITIVE)),
            Outlook::CaughtUp => Some(1.0),
            _ => None,
        };
        Estimate {
            outlook,
            lag_seconds: sample.progress.lag_seconds,
            backlog_bytes: sample.progress.backlog_bytes,
            rows_per_second: self.rate(|sample| Some(sample.progress.rows_captured? as f64)),
            bytes_per_second: self.rate(|sample| Some(sample.bytes()?.0)),
            done,
        }
    }

    fn outlook(&mut self, sample: Sample, primary: &Primary) -> Outlook {
        self.add(sample);
        let stuck = |why: String| Outlook::NotCatchingUp { why };
        if let Some(obstacle) = &primary.obstacle {
            return stuck(obstacle.problem().what.clone());
        } else if primary.memo.paused_until.is_some() {
            return stuck("capture is paused".to_owned());
        }
        let (first, last) = (self.moves[0], self.moves[self.moves.len() - 1]);
        let still = sample.at - last.at;
        let remaining = if sample.bytes().is_some() { self.by_bytes() } else { self.by_commit_times() };
        match remaining {
            // One large transaction shows no progress until it ends, so the estimate stands meanwhile.
            Some(Ok(seconds)) if still < seconds => {
                self.finish = Some(last.at + seconds);
                Outlook::CatchingUp { eta_seconds: (seconds - still).max(seconds / 10.0) }
            }
            _ if still >= PATIENCE => stuck(format!(
                "capture has finished nothing for {}: it is inside one large transaction, or blocked",
                format_seconds(still)
            )),
            Some(Err(load)) if last.at - first.at >= PATIENCE => {
                stuck(format!("changes arrive {load:.1} times as fast as capture takes them"))
            }
            _ => match self.finish.filter(|finish| *finish > sample.at) {
                Some(finish) => Outlook::CatchingUp { eta_seconds: finish - sample.at },
                None => Outlook::Measuring,
            },
        }
    }

    fn add(&mut self, sample: Sample) {
        self.began.get_or_insert(sample.at);
        let over = self.stretch.and_then(|stretch| stretch.bytes()).zip(sample.bytes());
        if self.stretch.is_none() || over.is_some_and(|((_, mark), (read, end))| read >= mark || end < mark) {
            (self.stretch, self.moves) = (Some(sample), [sample].into());
        } else if self.moves.back().is_some_and(|last| last.progress.position != sample.progress.position) {
            self.moves.push_back(sample);
            // The wait for the first move includes start-up, or an outage, so it goes once a rate can do without it.
            let first_is_start = self.stretch.is_some_and(|stretch| stretch.at == self.moves[0].at);
            if self.moves.len() > 2 && (first_is_start || sample.at - self.moves[0].at > WINDOW) {
                self.moves.pop_front();
            }
        }
    }

    /// How fast a counter rose between the first move and the last.
    fn rate(&self, counter: impl Fn(&Sample) -> Option<f64>) -> Option<f64> {
        let (first, last) = (self.moves.front()?, self.moves.back()?);
        Some((counter(last)? - counter(first)?) / (last.at - first.at)).filter(|rate| rate.is_finite() && *rate >= 0.0)
    }

    /// The seconds left as of the last move, or else the load that capture cannot keep up with.
    fn by_bytes(&self) -> Option<Result<f64, f64>> {
        let (stretch, last) = (self.stretch?, self.moves.back()?);
        let ((_, mark), (read, end)) = (stretch.bytes()?, last.bytes()?);
        let reading = self.rate(|sample| Some(sample.bytes()?.0)).filter(|rate| *rate > 0.0)?;
        let growing = self.rate(|sample| Some(sample.bytes()?.1))?;
        let captured = self.rate(|sample| Some(sample.progress.rows_captured? as f64)).filter(|rate| *rate > 0.0);
        let written = self.rate(|sample| Some(sample.progress.rows_written? as f64));
        // The application's share of the log's growth. Where rows are not counted, all of it is taken to be.
        let arriving = written.zip(captured).map_or(growing, |(written, captured)| written / captured * reading);
        let arriving = arriving.min(growing);
        // Each byte that is captured leaves more of capture's own to pass over later.
        let cost = (1.0 + OWN_WRITE_COST * (growing - arriving) / reading) / reading;
        let added = (arriving * (last.at - stretch.at)).min(end - mark);
        let work = (mark - read + added) * cost + (end - mark - added) * OWN_WRITE_COST / reading;
        let load = arriving * cost;
        Some(if load < 1.0 { Ok(work / (1.0 - load)) } else { Err(load) })
    }

    /// The same from the lag alone. Steps far above the usual one are quiet spells or a clock change, and
    /// say nothing of what is left, so they count as no more than a good step.
    fn by_commit_times(&self) -> Option<Result<f64, f64>> {
        let step = |(before, after): (&Sample, &Sample)| {
            let seconds = after.at - before.at;
            let gained = seconds + before.progress.lag_seconds? - after.progress.lag_seconds?;
            (gained > 0.0).then_some((gained, seconds))
        };
        let mut steps: Vec<_> = self.moves.iter().zip(self.moves.iter().skip(1)).filter_map(step).collect();
        steps.sort_by(|a, b| a.0.total_cmp(&b.0));
        let most = 3.0 * steps.get(steps.len().checked_sub(1)? / 2)?.0;
        let rate =
            steps.iter().map(|step| step.0.min(most)).sum::<f64>() / steps.iter().map(|step| step.1).sum::<f64>();
        let lag = self.moves.back()?.progress.lag_seconds?;
        Some(if rate > 1.0 { Ok(lag / (rate - 1.0)) } else { Err(1.0 / rate) })
    }
}
