//! The `wakeline` program: command line, configuration and wiring.

mod commands;
mod config;
mod engines;
mod logging;
mod project;
#[cfg(windows)]
#[allow(unsafe_code, reason = "the macro that makes the entry point reads the arguments that Windows passes")]
mod service;
mod stop;
mod terminal;
mod web;

use std::process::ExitCode;

use clap::Parser;
use wakeline_core::{Error, ErrorKind};

use crate::commands::Cli;

fn main() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) if error.use_stderr() => {
            anstream::eprint!("{}", terminal::hide_secret_arguments(error.render().ansi().to_string()));
            return ExitCode::from(Cli::usage_code());
        }
        Err(help) => help.exit(),
    };
    let log_file = cli.log_file();
    let outcome =
        logging::start(cli.options.json, cli.log_level(), log_file.as_deref(), cli.is_function()).and_then(|()| {
            let runtime = tokio::runtime::Runtime::new().map_err(Error::failed)?;
            let outcome = runtime.block_on(cli.execute());
            // Work that was given up on, such as a write to a full pipe, must not keep the process alive.
            runtime.shutdown_background();
            outcome
        });
    if let (Err(error), Some(_)) = (&outcome, log_file) {
        tracing::error!("{}", terminal::hide_secret_arguments(error.to_string()));
    }
    #[cfg(windows)]
    service::detach(outcome.as_ref().map_or_else(exit_code, |_| 0));
    outcome.unwrap_or_else(|error| {
        terminal::report(&error);
        ExitCode::from(exit_code(&error))
    })
}

fn exit_code(error: &Error) -> u8 {
    match error.kind {
        ErrorKind::Transient | ErrorKind::Failed => 1,
        ErrorKind::Usage => 2,
        ErrorKind::Gap(_) => 3,
    }
}
