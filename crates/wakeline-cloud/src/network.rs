//! TLS and HTTP clients.

use std::{sync::LazyLock, time::Duration};

use native_tls::TlsConnector;
use reqwest::{Client, redirect::Policy};
use wakeline_core::{Error, Result};

/// Trusts the system's authorities. Loading those takes tens of milliseconds, so it happens once.
pub fn tls() -> Result<TlsConnector> {
    static SHARED: LazyLock<Result<TlsConnector>> = LazyLock::new(|| TlsConnector::new().map_err(Error::failed));
    SHARED.clone()
}

/// `patience` is for each wait on the server, so a long download is not cut short.
pub fn http(patience: Duration) -> Result<Client> {
    let builder = Client::builder().tls_backend_preconfigured(tls()?).redirect(Policy::none());
    builder.connect_timeout(patience).read_timeout(patience).build().map_err(Error::failed)
}

/// The innermost cause of an error, which holds no URL and so no signature.
pub fn cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}
