//! Logs go to standard error, which leaves standard output to reports and the `stdout:` sink.

use std::{env, fmt, fs::File, io, path::Path};

use tracing::Level;
use tracing_subscriber::{
    filter::{LevelFilter, Targets},
    fmt::{format::Writer, writer::BoxMakeWriter},
    prelude::*,
};
use wakeline_core::{Error, Result};

pub fn start(json: bool, level: Level, file: Option<&Path>, is_function: bool) -> Result<()> {
    let wanted = match env::var("WAKELINE_LOG").ok().filter(|filter| !filter.is_empty()) {
        Some(filter) => filter.parse().map_err(|error| {
            Error::usage(format!("WAKELINE_LOG: {error}")).with_fix("write it like debug or warn,wakeline_relay=debug")
        })?,
        // The drivers log each error that they also return.
        None => Targets::new().with_target("wakeline", level),
    };
    // The SQL Server driver logs rows at INFO, and whole packets with passwords in them at DEBUG.
    let allowed = Targets::new().with_default(LevelFilter::TRACE).with_target("mssql_tds", LevelFilter::OFF);
    let writer = match file {
        Some(path) => BoxMakeWriter::new(
            File::options()
                .create(true)
                .append(true)
                .open(path)
                .map_err(|error| Error::usage(format!("cannot write the log to {}: {error}", path.display())))?,
        ),
        // The Functions host takes each line on standard error for an error.
        None if is_function => BoxMakeWriter::new(io::stderr.with_max_level(Level::WARN).or_else(io::stdout)),
        None => BoxMakeWriter::new(io::stderr),
    };
    let layer = tracing_subscriber::fmt::layer().with_writer(writer).log_internal_errors(false);
    let layer = if json {
        layer.json().flatten_event(true).boxed()
    } else {
        let clock: fn(&mut Writer<'_>) -> fmt::Result = |out| write!(out, "{:.0}", jiff::Timestamp::now());
        let colour = anstream::AutoStream::choice(&io::stderr()) != anstream::ColorChoice::Never;
        layer.with_ansi(colour && file.is_none()).with_target(false).with_timer(clock).boxed()
    };
    tracing_subscriber::registry().with(layer).with(wanted).with(allowed).init();
    Ok(())
}
