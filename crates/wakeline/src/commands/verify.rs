//! `verify`.

use serde_json::json;
use tokio_util::sync::CancellationToken;
use wakeline_core::{Error, Result};
use wakeline_relay::verify::{Fault, TableReport};

use crate::{
    project::{Options, Project},
    terminal::{self, count, escape, paragraph},
};

/// Compare a pipeline's mirror or file with its source, and name the keys that differ
#[derive(clap::Args)]
#[command(after_help = "Example:\n  wakeline verify audit")]
pub struct Args {
    /// A [pipeline] of the file
    pipeline: String,
}

impl Args {
    pub async fn execute(self, options: &Options) -> Result<()> {
        let project = Project::open(options)?;
        let pipeline = project.pipeline(&self.pipeline)?;
        let source =
            project.sources.iter().find(|source| source.name == project.config.pipeline[&self.pipeline].source);
        let database = &source.expect("a pipeline has its source").database;

        // Telling a difference from a change on its way takes capture, which nothing else may be running.
        let stop = CancellationToken::new();
        let verify = async {
            let _stop = stop.clone().drop_guard();
            pipeline.verify().await
        };
        let (reports, jobs) = tokio::join!(verify, database.run_jobs(stop.clone()));
        let reports = reports.map_err(|error| jobs.err().filter(|_| error.is_transient()).unwrap_or(error));
        let reports = reports.map_err(|error| error.context(format_args!("pipeline {}", self.pipeline)))?;

        if options.json {
            terminal::print_json(&json!({"pipeline": self.pipeline, "tables": reports}))?;
        } else {
            reports.iter().try_for_each(print)?;
        }
        match reports.iter().map(|report| report.differing).sum::<u64>() {
            0 if reports.iter().all(|report| report.unverified.is_none()) => Ok(()),
            0 => {
                Err(Error::failed("some tables could not be compared")
                    .with_fix("let the pipeline catch up, and try again"))
            }
            keys => Err(Error::failed(format!("the sink differs from the source in {}", count(keys, "key")))
                .with_fix(format!("`wakeline resync {} TABLE` delivers a table afresh", self.pipeline))),
        }
    }
}

fn print(report: &TableReport) -> Result<()> {
    let rows = count(report.rows, "row");
    let mut verdict = match (report.unverified, report.differing) {
        (Some(reason), _) => format!("not compared: {reason}"),
        (_, 0) => format!("{rows}, no difference"),
        (_, keys) => format!("{rows}, differs in {}", count(keys, "key")),
    };
    if report.pending > 0 {
        verdict += &format!("; changes to {} are on their way", count(report.pending, "key"));
    }
    terminal::print(paragraph(&format!("{}:", escape(&report.table.to_string())), &verdict))?;
    for difference in &report.keys {
        let fault = match difference.fault {
            Fault::Missing => "missing",
            Fault::Extra => "extra",
            Fault::Different => "different",
        };
        terminal::print(format!("  {fault:9}  {}", escape(difference.key.get())))?;
    }
    match report.differing - report.keys.len() as u64 {
        0 => Ok(()),
        more => terminal::print(format!("  and {more} more")),
    }
}
