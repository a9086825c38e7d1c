//! Stopping cleanly on a signal.

use std::io;

use tokio_util::sync::CancellationToken;
use wakeline_core::{Error, Result};

/// Returns a token that Ctrl-C or SIGTERM cancels. A second signal ends the process at once,
/// which loses nothing: every part of Wakeline recovers from a crash.
pub fn on_signal() -> Result<CancellationToken> {
    let stop = CancellationToken::new();
    let (mut interrupt, mut terminate) = listen().map_err(Error::failed)?;
    let token = stop.clone();
    tokio::spawn(async move {
        loop {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
            if token.is_cancelled() {
                std::process::exit(1);
            }
            token.cancel();
        }
    });
    Ok(stop)
}

#[cfg(unix)]
fn listen() -> io::Result<(tokio::signal::unix::Signal, tokio::signal::unix::Signal)> {
    use tokio::signal::unix::{SignalKind, signal};
    Ok((signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?))
}

#[cfg(windows)]
fn listen() -> io::Result<(tokio::signal::windows::CtrlC, tokio::signal::windows::CtrlShutdown)> {
    Ok((tokio::signal::windows::ctrl_c()?, tokio::signal::windows::ctrl_shutdown()?))
}
