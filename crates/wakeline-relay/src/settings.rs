//! A `[pipeline.x]` table of the configuration.

use std::{
    collections::BTreeMap,
    num::{NonZeroU32, NonZeroUsize},
    time::Duration,
};

use bytesize::ByteSize;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use wakeline_core::{Error, Feed, MirrorSettings, Position, Result, Start, units::deserialize_duration};

use crate::{Address, Secret, sinks::Compression};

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
    /// Where the first run starts to read changes. `None` means now.
    pub start: Option<Moment>,
    #[serde(default = "local_checkpoint")]
    pub checkpoint: Address,
    #[serde(default)]
    pub on_gap: OnGap,
    /// The most events in one send.
    pub batch_size: Option<NonZeroUsize>,
    /// The most events in a second.
    pub max_rate: Option<NonZeroU32>,
    /// Takes the events that the sink refuses.
    pub dead_letter: Option<Address>,

    /// Transactions tagged with one of these are not delivered.
    #[serde(default)]
    pub skip_contexts: Vec<String>,
    /// `None` means all.
    pub operations: Option<Vec<Operation>>,
    /// By table name, as the user typed it.
    #[serde(default)]
    pub table: BTreeMap<String, TableShape>,
    pub hash_key: Option<Secret>,
    #[serde(default)]
    pub event: Vec<EventRule>,
    /// Deliver only the changes that a rule of `event` names.
    #[serde(default)]
    pub named_only: bool,

    pub rotate_size: Option<ByteSize>,
    #[serde(default, deserialize_with = "deserialize_duration")]
    pub rotate_every: Option<Duration>,
    pub compression: Option<Compression>,
    /// Names a broker's topic or queue, with `{source}`, `{schema}` and `{table}`.
    pub topic: Option<String>,
    pub kafka: Option<KafkaSettings>,
    pub webhook: Option<WebhookSettings>,
    pub mirror: Option<MirrorSettings>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OnGap {
    #[default]
    Stop,
    Resync,
}

/// A place in retained history.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum Moment {
    Earliest,
    Position(Position),
    Time(Timestamp),
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Operation {
    Insert,
    Update,
    Delete,
}

/// What is delivered of one table.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TableShape {
    /// Replaces the pipeline's.
    pub operations: Option<Vec<Operation>>,
    /// Only these, and the key.
    pub columns: Option<Vec<String>>,
    pub exclude: Vec<String>,
    pub mask: Vec<String>,
    pub hash: Vec<String>,
}

/// Gives a name to the changes that meet all its conditions.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EventRule {
    pub name: String,
    pub table: String,
    /// `None` means an update if there is a `column`, and otherwise any.
    pub operation: Option<Operation>,
    pub column: Option<String>,
    pub from: Option<serde_json::Value>,
    pub to: Option<serde_json::Value>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct WebhookSettings {
    /// One or more `whsec_…` keys, separated by spaces.
    pub secret: Option<Secret>,
    pub headers: BTreeMap<String, Secret>,
    #[serde(deserialize_with = "deserialize_duration")]
    pub timeout: Option<Duration>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct KafkaSettings {
    /// Whether a delete is followed by a record with no value. `None` means yes.
    pub tombstones: Option<bool>,
    /// For librdkafka.
    pub properties: BTreeMap<String, Secret>,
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

    /// Refuses a key that is for another kind of sink, and would do nothing.
    pub(crate) fn check_sink_keys(&self, is_mirror: bool) -> Result<()> {
        let is_webhook = matches!(self.sink.scheme(), "http" | "https");
        let is_stdout = self.sink.scheme() == "stdout";
        let takes_no_files = !matches!(self.sink.scheme(), "file" | "azblob" | "s3");
        let is_broker = takes_no_files && !(is_mirror || is_webhook || is_stdout);
        let misplaced = [
            ("mirror", self.mirror.is_some() && !is_mirror),
            ("webhook", self.webhook.is_some() && !is_webhook),
            ("topic", self.topic.is_some() && !is_broker),
            ("kafka", self.kafka.is_some() && !matches!(self.sink.scheme(), "kafka" | "kafkas")),
            ("rotate_size", self.rotate_size.is_some() && takes_no_files),
            ("rotate_every", self.rotate_every.is_some() && takes_no_files),
            ("compression", self.compression.is_some() && takes_no_files),
        ];
        match misplaced.iter().find(|(_, is_misplaced)| *is_misplaced) {
            Some((key, _)) => {
                Err(Error::usage(format!("`{key}` does not apply to {}", self.sink)).with_fix("remove it"))
            }
            None => Ok(()),
        }
    }

    /// The most events in one read or send. A second's worth at most, so that `max_rate` holds within a second too.
    pub(crate) fn batch_limit(&self) -> usize {
        let size = self.batch_size.map_or(10_000, NonZeroUsize::get);
        self.max_rate.map_or(size, |rate| size.min(rate.get() as usize))
    }
}

impl From<Moment> for Start {
    fn from(moment: Moment) -> Self {
        match moment {
            Moment::Earliest => Self::Earliest,
            Moment::Position(position) => Self::At(position),
            Moment::Time(time) => Self::Time(time),
        }
    }
}

impl From<Moment> for String {
    fn from(moment: Moment) -> Self {
        match moment {
            Moment::Earliest => "earliest".to_owned(),
            Moment::Position(position) => position.to_string(),
            Moment::Time(time) => time.to_string(),
        }
    }
}

impl TryFrom<String> for Moment {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let moment = text.parse().map(Self::Position).ok().or_else(|| text.parse().map(Self::Time).ok());
        moment
            .or((text == "earliest").then_some(Self::Earliest))
            .ok_or("write \"earliest\", a time with its offset (\"2027-01-02T07:30Z\") or a position (\"0/1BAF048\")")
    }
}
