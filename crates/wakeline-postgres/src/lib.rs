//! Wakeline's PostgreSQL engine.
//!
//! `capture` fills change tables from the log, `source` reads them for the relay, and `admin`
//! sets them up. What users call in SQL is in `sql/schema`.

#[macro_use]
mod sql;

mod admin;
mod capture;
mod connection;
#[cfg(test)]
mod fuzz;
mod guard;
mod instance;
mod lsn;
mod mirror;
mod names;
mod segment;
mod server;
mod source;
mod values;
mod wire;

pub use mirror::open_mirror;
pub use server::open;
