//! The types and traits that the engines, the relay and the guard share. Nothing here does I/O.
//!
//! An engine offers a [`Server`], which opens each [`Database`]. The relay reads one through
//! [`Source`]; the commands set it up and inspect it through [`Admin`]; the guard uses [`health`].

mod admin;
mod batch;
mod engine;
mod error;
pub mod health;
mod mirror;
mod position;
mod source;
mod status;
mod table;
pub mod units;
pub mod value;

pub use admin::*;
pub use batch::*;
pub use engine::*;
pub use error::*;
pub use mirror::*;
pub use position::*;
pub use source::*;
pub use status::*;
pub use table::*;
