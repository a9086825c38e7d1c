//! `watchdog-sql`.

use std::time::Duration;

use wakeline_core::{Result, units::parse_duration};

use crate::terminal;

/// Print a T-SQL watchdog, for SQL Server sites that allow no daemon
#[derive(clap::Args)]
#[command(after_help = "Example:\n  wakeline watchdog-sql --every 1m --install-in master > watchdog.sql")]
pub struct Args {
    /// How often Agent runs it
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = parse_duration)]
    every: Duration,
    /// The database that holds the procedure; not one that fails over
    #[arg(long, value_name = "DATABASE", default_value = "master")]
    install_in: String,
}

impl Args {
    pub fn execute(self) -> Result<()> {
        terminal::write(&wakeline_sqlserver::watchdog(self.every, &self.install_in)?)
    }
}
