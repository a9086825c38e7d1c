//! `resync`.

use serde_json::json;
use wakeline_core::Result;

use super::plan::Consent;
use crate::{
    project::{Options, Project},
    terminal::{self, list, paragraph},
};

/// Send a new snapshot down a pipeline, which also ends a gap
#[derive(clap::Args)]
#[command(after_help = "Examples:
  wakeline resync audit
  wakeline resync audit public.orders")]
pub struct Args {
    /// A [pipeline] of the file
    pipeline: String,
    /// The table [default: all of the pipeline's]
    table: Option<String>,
    #[command(flatten)]
    consent: Consent,
}

impl Args {
    pub async fn execute(self, options: &Options) -> Result<()> {
        let project = Project::open(options)?;
        let pipeline = project.pipeline(&self.pipeline)?;
        let tables = if self.consent.dry_run { Vec::new() } else { pipeline.resync(self.table.as_deref()).await? };
        if options.json {
            return terminal::print_json(
                &json!({"pipeline": self.pipeline, "done": !self.consent.dry_run, "tables": tables}),
            );
        }
        let outcome = if self.consent.dry_run {
            format!(
                "would send a new snapshot of {}; no SQL is needed",
                self.table.as_deref().unwrap_or("all its tables")
            )
        } else {
            format!("will send a new snapshot of {}, now or when `wakeline run` next starts", list(tables))
        };
        terminal::print(paragraph(&format!("{}:", self.pipeline), &outcome))
    }
}
