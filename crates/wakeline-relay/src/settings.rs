//! A `[pipeline.x]` table of the configuration.

use std::num::{NonZeroU32, NonZeroUsize};

use serde::Deserialize;
use wakeline_core::Feed;

use crate::Address;

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PipelineSettings {
    pub source: String,
    pub sink: Address,
    /// Names or `schema.*` patterns. `None` means every enabled table.
    pub tables: Option<Vec<String>>,
    /// The feed to read where a table has both. `None` means capture.
    pub from: Option<Feed>,
    #[serde(default = "yes")]
    pub snapshot: bool,
    #[serde(default = "local_checkpoint")]
    pub checkpoint: Address,
    #[serde(default)]
    pub on_gap: OnGap,
    /// The most events in one send.
    pub batch_size: Option<NonZeroUsize>,
    /// The most events in a second.
    pub max_rate: Option<NonZeroU32>,
    /// Transactions tagged with one of these are not delivered.
    #[serde(default)]
    pub skip_contexts: Vec<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OnGap {
    #[default]
    Stop,
    Resync,
}

fn yes() -> bool {
    true
}

fn local_checkpoint() -> Address {
    Address::new("file:.wakeline")
}

impl PipelineSettings {
    /// The defaults.
    pub fn new(source: &str, sink: &str) -> Self {
        serde_json::from_value(serde_json::json!({ "source": source, "sink": sink }))
            .expect("every other key has a default")
    }

    /// The most events in one read or send. A second's worth at most, so that `max_rate` holds within a second too.
    pub(crate) fn batch_limit(&self) -> usize {
        let size = self.batch_size.map_or(10_000, NonZeroUsize::get);
        self.max_rate.map_or(size, |rate| size.min(rate.get() as usize))
    }
}
