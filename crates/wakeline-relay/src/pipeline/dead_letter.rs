//! What becomes of an event that the sink can never take.
//!
//! Invariant: it is durable in the dead-letter sink before the pipeline passes it. Otherwise it blocks.

use std::{path::Path, sync::Arc};

use wakeline_core::{Error, Result};

use super::session::Run;
use crate::{
    Connectors, PipelineSettings,
    event::Events,
    sinks::{Destination, Outcome, Resume},
};

pub(super) fn destination(
    settings: &PipelineSettings,
    folder: &Path,
    connectors: Connectors,
) -> Result<Option<Arc<dyn Destination>>> {
    let Some(address) = &settings.dead_letter else { return Ok(None) };
    if *address == settings.sink {
        return Err(
            Error::usage("`dead_letter` is the same as `sink`").with_fix("write dead_letter = \"file:dead.jsonl\"")
        );
    }
    // The sink's own settings hold its secrets, which another destination must not be sent.
    let own = PipelineSettings::new(&settings.source, address.expose());
    (connectors.destination)(address, &own, folder).map(Some).map_err(|error| error.context("`dead_letter`"))
}

impl Run {
    /// The error, if any, says why the pipeline is blocked.
    pub async fn set_aside(&self, events: &Events, index: usize, reason: &str) -> Result<()> {
        let event = events.get(index);
        let what = format!("event {} of {}: {reason}", event.id(), event.table.name);
        let Some(destination) = &self.pipeline.dead_letter else {
            return Err(Error::failed(format!("blocked at {what}"))
                .with_fix("make the sink accept it, or set `dead_letter` to put such events aside"));
        };
        let sent = self.send_alone(&**destination, events.dead_letter(index, reason)).await;
        sent.map_err(|error| error.context(format_args!("blocked at {what}; and the dead-letter sink failed")))?;
        tracing::warn!("sent to the dead-letter sink: {what}");
        self.lease.update(|record| record.notes.dead_letters += 1).await
    }

    /// The sink is opened afresh and carries on from whatever it finds, so people may empty it at any time.
    async fn send_alone(&self, destination: &dyn Destination, letter: Events) -> Result<()> {
        let pipeline = self.pipeline.name.clone();
        let resume = Resume { pipeline, state: serde_json::Value::Null, is_clean: true, is_resync: true };
        let mut sink = destination.open(resume).await?;
        if let Outcome::Later { reason, .. } | Outcome::Refused { reason, .. } = sink.send(letter).await? {
            return Err(Error::transient(reason));
        }
        sink.finish();
        sink.flush("").await?.await?;
        if sink.is_sealing() {
            sink.seal().await?;
        }
        sink.close().await
    }
}
