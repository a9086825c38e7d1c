//! Assembles the T-SQL watchdog. Each statement that it builds is a file of its own, so each is parsed and tested.

use std::time::Duration;

use wakeline_core::{Error, Result};

use crate::sql::{fill, literal, quote};

/// Agent's codes for the unit of a schedule.
const SECONDS: u64 = 2;
const MINUTES: u64 = 4;

/// A script that installs it in a database, with an Agent job.
pub fn watchdog(every: Duration, install_in: &str) -> Result<String> {
    let (unit, count) = match every.as_secs() {
        seconds @ 10..60 => (SECONDS, seconds),
        seconds @ 60..=3600 if seconds % 60 == 0 => (MINUTES, seconds / 60),
        _ => return Err(Error::usage("Agent can run the watchdog every 10s to 59s, or every 1m to 60m")),
    };
    if !(1..=128).contains(&install_in.chars().count()) {
        return Err(Error::usage("a database's name has 1 to 128 characters"));
    }
    let batch = |text: &str| literal(&format!("\n{}", text.trim_end()));
    let parts = [
        ("database", quote(install_in)),
        ("tables", batch(sql!("guard/store/install"))),
        ("repair", batch(sql!("guard/watchdog/repair"))),
        ("quiet", batch(sql!("guard/act/quiet"))),
        ("unit", unit.to_string()),
        ("every", count.to_string()),
    ];
    Ok(fill(sql!("guard/watchdog/install"), &parts.each_ref().map(|(name, part)| (*name, part.as_str()))))
}
