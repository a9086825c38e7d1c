//! An application that writes in the background.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    thread::{self, Scope},
    time::Duration,
};

use rand::{Rng, SeedableRng, rngs::StdRng};

use super::{Database, wait_for};

/// Dropping it stops the writes, and the end of its scope waits for the last.
pub struct Writer(Arc<Shared>);

#[derive(Default)]
struct Shared {
    is_stopped: AtomicBool,
    rounds: AtomicUsize,
    commits: AtomicUsize,
}

impl Writer {
    /// Runs `statements` in turn, with `$new` as a number not used before and `$any` as one from 1 to 20.
    /// A statement may fail, as it does while the server is down or before its column exists.
    pub fn start<'scope>(scope: &'scope Scope<'scope, '_>, db: &'scope Database, statements: Vec<String>) -> Self {
        let shared = Arc::new(Shared::default());
        let writer = Self(shared.clone());
        scope.spawn(move || {
            let (mut random, mut fresh) = (StdRng::seed_from_u64(7), 1000..);
            while !shared.is_stopped.load(Relaxed) {
                for (statement, new) in statements.iter().zip(&mut fresh) {
                    let any = random.random_range(1..=20);
                    let outcome =
                        db.try_sql(&statement.replace("$new", &new.to_string()).replace("$any", &any.to_string()));
                    shared.commits.fetch_add(usize::from(outcome.is_ok()), Relaxed);
                    thread::sleep(Duration::from_millis(15));
                }
                shared.rounds.fetch_add(1, Relaxed);
            }
        });
        writer
    }

    /// Waits until every statement has been tried again, and some have committed.
    pub fn wait_a_round(&self) {
        let (rounds, commits) = (self.0.rounds.load(Relaxed), self.0.commits.load(Relaxed));
        wait_for("the writer", || self.0.rounds.load(Relaxed) > rounds + 1 && self.0.commits.load(Relaxed) > commits);
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.0.is_stopped.store(true, Relaxed);
    }
}
