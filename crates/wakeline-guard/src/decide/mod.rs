//! From facts to repairs, with no I/O, no clock and no memory.
//!
//! No starting state is assumed: whatever a crash or a failover interrupts, the next decision finishes.

mod backoff;
mod jobs;
mod memo;
mod retention;
mod slots;

use std::collections::BTreeMap;

pub use backoff::Backoff;
use jiff::Timestamp;
pub(crate) use retention::consumer_limit;
use wakeline_core::health::{Action, Driver, Facts, Obstacle};

use crate::GuardSettings;

/// Repairs that must happen in order: when one fails, the rest wait.
pub type Chain = Vec<Repair>;

#[derive(Debug, Clone, PartialEq)]
pub struct Repair {
    pub node: String,
    pub action: Action,
    /// What the journal says. Routine upkeep has none.
    pub note: Option<Note>,
    /// It undoes the guard's own stop, so it never waits for a back-off.
    pub urgent: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Note {
    pub action: &'static str,
    pub what: String,
    pub why: String,
    pub down_seconds: Option<i64>,
}

impl Repair {
    pub(crate) fn routine(node: &str, action: Action) -> Self {
        Self { node: node.to_owned(), action, note: None, urgent: false }
    }

    pub(crate) fn new(node: &str, action: Action, what: impl Into<String>, why: impl Into<String>) -> Self {
        let note = Note { action: action.name(), what: what.into(), why: why.into(), down_seconds: None };
        Self { note: Some(note), ..Self::routine(node, action) }
    }
}

/// What the caller wants beyond ordinary upkeep.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Request {
    /// Start no boost, and let one that runs finish.
    #[default]
    Upkeep,
    /// Boost unless capture has caught up.
    Boost,
    EndBoost,
    Pause(Timestamp),
    Resume,
}

pub fn decide(facts: &Facts, settings: &GuardSettings, request: Request) -> Vec<Chain> {
    let mut chains = Vec::new();
    if let Some(primary) = facts.primary.as_ref().filter(|primary| primary.driver != Driver::Unknown) {
        let memo = memo::next(facts, primary, settings, request);
        chains.push(jobs::on_primary(facts.now, primary, &memo, settings));
        chains.push(retention::outside_jobs(primary, &memo, settings));
        chains.push(slots::on_primary(primary));
    }
    for standby in &facts.standbys {
        chains.push(jobs::on_standby(standby));
        chains.push(slots::on_standby(standby, facts.primary.as_ref()));
    }
    chains.retain(|chain| !chain.is_empty());
    chains
}

/// What to ask for each of a server's databases: a boost for those furthest behind, as far as each node has room.
pub fn share_boosts(databases: &[Option<&Facts>], settings: &GuardSettings) -> Vec<Request> {
    let mut boosts = BTreeMap::<&str, usize>::new();
    let mut waiting = Vec::new();
    for (index, facts) in databases.iter().enumerate() {
        let Some((now, primary)) = facts.and_then(|facts| Some((facts.now, facts.primary.as_ref()?))) else { continue };
        let lag = primary.progress.lag_seconds.unwrap_or_default();
        // Failing capture loads nobody, and must not keep the others waiting.
        if matches!(primary.obstacle, Some(Obstacle::Failing(_))) {
            continue;
        } else if primary.memo.boosted_since.is_some() {
            *boosts.entry(&primary.node).or_default() += 1;
        } else if lag > settings.boost_after.as_secs_f64() && memo::boost_would_help(now, primary, &primary.memo) {
            waiting.push((lag, index, primary.node.as_str()));
        }
    }
    waiting.sort_by(|a, b| b.0.total_cmp(&a.0));
    let mut requests = vec![Request::Upkeep; databases.len()];
    for (_, index, node) in waiting {
        let running = boosts.entry(node).or_default();
        if *running < settings.max_boosts {
            *running += 1;
            requests[index] = Request::Boost;
        }
    }
    requests
}

pub(crate) fn format_minutes(minutes: i64) -> String {
    wakeline_core::units::format_seconds(minutes as f64 * 60.0)
}
