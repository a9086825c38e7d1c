//! SQL Server and Azure SQL as a source: the server's own CDC and Change Tracking, set up and read.

#[macro_use]
pub mod sql;

pub mod driver;
pub mod lsn;
pub mod platform;
pub mod pool;
pub mod settings;
pub mod store;
