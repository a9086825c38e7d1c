//! `wakeline.toml`. A new key also belongs in `schema.json` and `docs/configuration.md`.

mod read;
pub mod variables;

use std::{collections::BTreeMap, time::Duration};

use serde::Deserialize;
use wakeline_core::{JobSettings, SourceSpec, TableSettings, units::deserialize_duration};
use wakeline_guard::GuardSettings;
use wakeline_relay::PipelineSettings;

pub use read::read;

pub const DEFAULT_FILE: &str = "wakeline.toml";
pub const SCHEMA: &str = include_str!("schema.json");

/// It has no `Debug`, since URLs hold passwords.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Config {
    pub source: BTreeMap<String, SourceConfig>,
    pub pipeline: BTreeMap<String, PipelineSettings>,
    pub server: BTreeMap<String, ServerConfig>,
    pub guard: GuardSettings,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a section such as [source.shop]")]
pub struct SourceConfig {
    pub url: String,
    capture: Option<Vec<String>>,
    track: Option<Vec<String>>,
    #[serde(default, deserialize_with = "deserialize_duration")]
    retention: Option<Duration>,
    #[serde(default)]
    table: BTreeMap<String, TableSettings>,
    #[serde(default)]
    jobs: JobSettings,
}

impl SourceConfig {
    pub fn spec(&self) -> SourceSpec {
        SourceSpec {
            capture: self.capture.clone(),
            track: self.track.clone(),
            retention: self.retention,
            tables: self.table.clone(),
            jobs: self.jobs.clone(),
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a section such as [server.prod]")]
pub struct ServerConfig {
    pub url: String,
    pub databases: Option<Vec<String>>,
    #[serde(default)]
    pub exclude: Vec<String>,
}
