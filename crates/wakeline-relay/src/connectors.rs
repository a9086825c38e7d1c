//! How a program adds sinks and checkpoint stores to those of this crate.

use std::{path::Path, sync::Arc};

use wakeline_core::{Mirror, MirrorSettings, Result};

use crate::{
    Address, PipelineSettings,
    checkpoint::{self, Store},
    sinks::{self, Destination},
};

type MakeDestination = fn(&Address, &PipelineSettings, &Path) -> Result<Arc<dyn Destination>>;
type MakeStore = fn(&PipelineSettings, &Path) -> Result<Arc<dyn Store>>;
type MakeMirror = fn(&str, &str, &MirrorSettings) -> Result<Arc<dyn Mirror>>;

/// What turns addresses into sinks and stores. Each function checks settings and does no I/O.
#[derive(Clone, Copy)]
pub struct Connectors {
    pub destination: MakeDestination,
    pub store: MakeStore,
    /// Makes the sink for a `postgres://` address, from it and a name for the writer.
    pub mirror: Option<MakeMirror>,
}

impl Connectors {
    /// Files, standard output and webhooks.
    pub const BUILT_IN: Self = Self { destination: sinks::destination, store: checkpoint::store, mirror: None };
}
