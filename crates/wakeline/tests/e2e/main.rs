//! Tests that drive the real binary against real servers.

#[macro_use]
mod support;

mod changes;
mod commands;
mod configuration;
mod crashes;
mod docs;
mod function;
mod guard;
mod mirror;
mod pipelines;
mod property;
mod suite;
mod torture;
mod web;
