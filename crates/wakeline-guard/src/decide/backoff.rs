//! Spaces out a repair that fails, or that is needed again as soon as it is made.

use std::collections::BTreeMap;

use wakeline_core::health::Action;

use super::{Chain, Repair};

/// The longest wait, in ticks.
const LONGEST: u64 = 64;

/// It counts ticks and reads no clock. A repair is forgotten after a whole tick in which it is not needed.
#[derive(Debug, Default)]
pub struct Backoff {
    tick: u64,
    attempts: BTreeMap<(String, &'static str), Attempts>,
}

#[derive(Debug, Default)]
struct Attempts {
    strikes: u32,
    not_before: u64,
    needed_at: u64,
    error: Option<String>,
    /// The last attempt, if it succeeded.
    made: Option<Action>,
}

fn key(repair: &Repair) -> (String, &'static str) {
    (repair.node.clone(), repair.action.name())
}

impl Backoff {
    /// Begins a tick in which `plan` is needed.
    pub fn tick(&mut self, plan: &[Chain]) {
        self.tick += 1;
        for repair in plan.iter().flatten() {
            self.attempts.entry(key(repair)).and_modify(|attempts| attempts.needed_at = self.tick);
        }
        self.attempts.retain(|_, attempts| attempts.needed_at == self.tick);
    }

    pub fn allows(&self, repair: &Repair) -> bool {
        // Other settings, as when a boost ends, make it another repair.
        let is_new = |attempts: &Attempts| attempts.made.as_ref().is_some_and(|made| *made != repair.action);
        repair.urgent || self.attempts.get(&key(repair)).is_none_or(|it| it.not_before <= self.tick || is_new(it))
    }

    pub fn attempted(&mut self, repair: &Repair, error: Option<String>) {
        let remembers = matches!(repair.action, Action::Remember(_));
        if remembers && error.is_none() {
            self.attempts.remove(&key(repair));
            return;
        }
        let attempts = self.attempts.entry(key(repair)).or_default();
        // Routine upkeep is needed on every tick, and that is no fault.
        attempts.strikes =
            if error.is_some() || repair.note.is_some() { attempts.strikes.saturating_add(1) } else { 0 };
        attempts.not_before = self.tick + 2u64.saturating_pow(attempts.strikes.saturating_sub(1)).min(LONGEST);
        attempts.needed_at = self.tick;
        attempts.made = error.is_none().then(|| repair.action.clone());
        attempts.error = error;
    }

    /// Why the last attempt at this repair failed, if it did.
    pub fn error(&self, repair: &Repair) -> Option<&str> {
        self.attempts.get(&key(repair))?.error.as_deref()
    }
}
