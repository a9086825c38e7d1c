//! A stand-in for SQL Server, for tests. It speaks TDS on loopback and executes the T-SQL that it gets.
//!
//! It is a model written from documentation, and no evidence of what a real server does. See `docs/stand-in.md`.

#[macro_use]
mod error;

mod catalog;
mod cdc;
mod query;
mod server;
mod session;
mod stand_in;
mod store;
mod syntax;
mod tds;
mod types;

pub use error::{SqlError, UNSUPPORTED};
pub use server::switches::SWITCHES;
pub use stand_in::{Builder, Node, PASSWORD, Rows, StandIn};
pub use store::{Edition, Platform};
