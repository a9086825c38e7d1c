//! Tells from a connection string which engine it is for.

use std::sync::Arc;

use wakeline_core::{Error, Result, Server};

/// Each ADO.NET string has one of these, and libpq has none of them.
const SQL_SERVER_KEYS: [&str; 5] = ["server", "data source", "address", "addr", "network address"];

pub fn open(url: &str) -> Result<Arc<dyn Server>> {
    let url = url.trim();
    let mut keys = url.split(';').filter_map(|pair| Some(pair.split_once('=')?.0.trim().to_lowercase()));
    match split_scheme(url).map(|(scheme, rest)| (scheme.to_lowercase(), rest)) {
        Some((scheme, rest)) => match scheme.as_str() {
            "postgres" | "postgresql" => wakeline_postgres::open(&format!("postgres://{rest}")),
            "sqlserver" | "mssql" => wakeline_sqlserver::open(&format!("sqlserver://{rest}")),
            _ => Err(unknown_kind()),
        },
        None if keys.any(|key| SQL_SERVER_KEYS.contains(&key.as_str())) => wakeline_sqlserver::open(url),
        None if url.contains('=') => wakeline_postgres::open(url),
        None => Err(unknown_kind()),
    }
}

/// Splits a URL at its `://`. A `key=value` string has no scheme, whatever its password holds.
pub fn split_scheme(url: &str) -> Option<(&str, &str)> {
    url.split_once("://").filter(|(scheme, _)| !scheme.contains('='))
}

fn unknown_kind() -> Error {
    Error::usage("the URL is for neither PostgreSQL nor SQL Server")
        .with_fix("start it with postgres:// or sqlserver://, or give a libpq or ADO.NET connection string")
}
