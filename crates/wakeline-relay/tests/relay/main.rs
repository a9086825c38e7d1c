//! The relay against an in-memory source. `suite` holds what every sink and every store must pass.

mod events;
mod file;
mod gaps;
mod memory;
mod mirror;
mod pipeline;
mod rig;
mod rotation;
mod shaping;
mod stores;
mod suite;
mod tables;
mod verify;
mod webhook;
