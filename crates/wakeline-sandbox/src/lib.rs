//! Throw-away PostgreSQL servers on loopback, for `wakeline demo` and for tests.
//!
//! A server and its files go when its [`Postgres`] is dropped. On Unix they also go when this
//! process ends in any other way, so a server can be kept in a `static`. Every call blocks.

mod folder;
mod install;
mod server;

use std::{
    thread,
    time::{Duration, Instant},
};

pub use install::run;
pub use server::{Builder, Postgres};

/// A tool that failed has its own error output as the message.
pub type Result<T> = std::io::Result<T>;

/// Polls until `holds`, and fails after two minutes.
pub fn wait_for(what: &str, mut holds: impl FnMut() -> bool) -> Result<()> {
    let start = Instant::now();
    while !holds() {
        if start.elapsed() > Duration::from_secs(120) {
            return Err(std::io::Error::other(format!("gave up waiting for {what}")));
        }
        thread::sleep((start.elapsed() / 4).clamp(Duration::from_millis(10), Duration::from_millis(250)));
    }
    Ok(())
}
