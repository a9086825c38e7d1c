//! What a server does besides running queries.

pub mod administration;
pub mod agent;
pub mod controls;
mod files;
pub mod groups;
pub mod msdb;
pub mod procedures;
pub mod switches;
pub mod tracking;
pub mod zones;
