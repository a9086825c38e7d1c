//! `rewind`.

use serde_json::json;
use wakeline_core::Result;
use wakeline_relay::Moment;

use super::{changes::Point, plan::Consent};
use crate::{
    project::{Options, Project},
    terminal::{self, list, paragraph},
};

/// Send a pipeline's retained changes again, from a time or position
#[derive(clap::Args)]
#[command(after_help = "Examples:
  wakeline rewind audit --to 2h
  wakeline rewind audit --to '2027-01-02 07:30'")]
pub struct Args {
    /// A [pipeline] of the file
    pipeline: String,
    /// A time, an age, a position or `earliest`
    #[arg(long, value_name = "WHEN", value_parser = moment)]
    to: Moment,
    #[command(flatten)]
    consent: Consent,
}

fn moment(text: &str) -> Result<Moment, &'static str> {
    match text.parse() {
        Ok(Point::Position(position)) => Ok(Moment::Position(position)),
        Ok(Point::Time(time)) => Ok(Moment::Time(time)),
        Err(hint) => Moment::try_from(text.to_owned()).map_err(|_| hint),
    }
}

impl Args {
    pub async fn execute(self, options: &Options) -> Result<()> {
        let (project, dry_run) = (Project::open(options)?, self.consent.dry_run);
        let rewound = project.pipeline(&self.pipeline)?.rewind(self.to, dry_run).await;
        let after = rewound.map_err(|error| error.context(format_args!("pipeline {}", self.pipeline)))?;
        if options.json {
            return terminal::print_json(&json!({"pipeline": self.pipeline, "done": !dry_run, "after": after}));
        }
        let changes = format!("send the changes after {} again", list(after.values()));
        let outcome = match dry_run {
            true => format!("would {changes}; no SQL is needed"),
            false => format!("will {changes}, now or when `wakeline run` next starts"),
        };
        terminal::print(paragraph(&format!("{}:", self.pipeline), &outcome))
    }
}
