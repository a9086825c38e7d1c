//! `run`: starts each source's jobs and pipelines, and the guard, and decides when the process ends.
//!
//! A failure stops no more than it must. A pipeline stops alone, and a source's jobs take its pipelines
//! with them. The process ends once no source has anything left to do, with the worst outcome among them.

use std::{path::PathBuf, time::Duration};

use futures::future::join_all;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};
use wakeline_core::{Error, Feed, Result, units::parse_duration};
use wakeline_guard::Guard;
use wakeline_relay::{Mode, Pipeline, Timing};

use super::{adopt::Adoption, failures::Failures, guard};
use crate::{
    project::{Options, Project, Target},
    stop,
    terminal::count,
    web::{self, Site},
};

/// How long `--once` waits for capture that makes no progress.
const PATIENCE: Duration = Duration::from_secs(60);
/// How long work in flight gets to finish, once told to stop.
const GRACE: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Part {
    Capture,
    Guard,
    Relay,
}

/// Capture, guard and relay until stopped
#[derive(Default, clap::Args)]
#[command(after_help = "Examples:
  wakeline run
  wakeline run --listen
  wakeline run --once --budget 4m
  wakeline run --only capture,guard")]
pub struct Args {
    /// Run only these parts: capture, guard, relay
    #[arg(long, value_name = "PARTS", value_delimiter = ',', ignore_case = true, hide_possible_values = true)]
    only: Vec<Part>,
    /// Handle what was committed before the start, then exit
    #[arg(long)]
    once: bool,
    /// Stop cleanly within this time
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    budget: Option<Duration>,
    #[command(flatten)]
    web: web::Args,
    /// Append the log to this file, instead of standard error
    #[arg(long, value_name = "FILE")]
    pub log_file: Option<PathBuf>,
    /// Answer to the Windows service manager
    #[cfg(windows)]
    #[arg(long, requires = "log_file")]
    service: bool,
}

impl Args {
    pub async fn execute(self, options: &Options) -> Result<()> {
        let stop = stop::on_signal()?;
        #[cfg(windows)]
        if self.service {
            let stop = stop.clone();
            crate::service::attach(move || stop.cancel()).map_err(|error| {
                Error::usage(format!("--service is for the service manager: {error}")).with_fix("sc start wakeline")
            })?;
        }
        let mut project = Project::open(options)?;
        let site = self.web.open().await?;
        // A [server] section is only guarded, but a whole server's URL stands in for its sources.
        if options.url.is_some() && self.wants(Part::Capture) {
            for whole in &project.servers {
                project.sources.extend(whole.targets().await?);
            }
        }
        self.within_budget(&project, site, &stop).await
    }

    pub fn once(only: Vec<Part>, budget: Duration) -> Self {
        Self { only, once: true, budget: Some(budget), ..Self::default() }
    }

    pub async fn within_budget(&self, project: &Project, site: Option<Site>, stop: &CancellationToken) -> Result<()> {
        let grace = self.grace();
        let overdue = async {
            match self.budget {
                Some(budget) => drop(stop.run_until_cancelled(sleep(budget - grace)).await),
                None => stop.cancelled().await,
            }
            info!("stopping");
            stop.cancel();
            sleep(grace).await;
        };
        let failures = Failures::default();
        tokio::select! {
            started = self.supervise(project, site, stop, &failures) => started?,
            () = overdue => warn!("left some work unfinished; the next run takes it up"),
        }
        failures.worst()
    }

    fn grace(&self) -> Duration {
        self.budget.map_or(GRACE, |budget| GRACE.min(budget / 5))
    }

    fn wants(&self, part: Part) -> bool {
        self.only.is_empty() || self.only.contains(&part)
    }

    async fn supervise(
        &self,
        project: &Project,
        mut site: Option<Site>,
        stop: &CancellationToken,
        failures: &Failures,
    ) -> Result<()> {
        if self.only == [Part::Relay] && project.sources.iter().all(|source| source.pipelines.is_empty()) {
            return Err(Error::usage("there is no pipeline to run").with_fix("add a [pipeline] section to the file"));
        }
        if let Some(site) = site.take_if(|_| !self.wants(Part::Guard)) {
            site.serve(project, None)?;
        }
        // Jobs outlive pipelines, which may be waiting for capture.
        let stop_jobs = CancellationToken::new();
        let _when_overdue = stop_jobs.clone().drop_guard();
        let (mut jobs, mut work) = (Vec::new(), Vec::new());
        for source in &project.sources {
            let stop_source = stop.child_token();
            if self.wants(Part::Capture) {
                let (source, stop_jobs, on_exit) = (source.clone(), stop_jobs.clone(), stop_source.clone());
                jobs.push(failures.spawn(async move {
                    let _stop_source = on_exit.drop_guard();
                    source.database.run_jobs(stop_jobs).await.map_err(|error| error.context(&source.name))
                }));
            }
            work.push(self.serve(source, stop_source, failures));
        }
        let work = async { drop(join_all(work).await) };
        match self.wants(Part::Guard) {
            true => self.guard_during(work, project, site, stop, failures).await?,
            false => work.await,
        }
        stop_jobs.cancel();
        join_all(jobs).await;
        Ok(())
    }

    /// Guards for as long as `work` lasts, or until `stop` if there are whole servers to guard.
    async fn guard_during(
        &self,
        work: impl Future<Output = ()>,
        project: &Project,
        site: Option<Site>,
        stop: &CancellationToken,
        failures: &Failures,
    ) -> Result<()> {
        let state = project.folder.as_ref().map(|folder| folder.join(".wakeline/guard/alerts.json"));
        let mut guard = Guard::new(project.config.guard.clone(), guard::watched(project), state.as_deref())?;
        guard::alert_on_pipelines(&mut guard, project);
        if let Some(site) = site {
            site.serve(project, Some(guard.reports()))?;
        }
        if self.once {
            // The first tick restarts whatever the work is waiting for. The last sees how things were left.
            tokio::join!(work, stop.run_until_cancelled(guard.tick()));
            let report = stop.run_until_cancelled(guard.once()).await;
            return report.and_then(|report| report.blindness()).filter(|_| failures.is_empty()).map_or(Ok(()), Err);
        }
        let stop_guard = stop.child_token();
        let work = async {
            let _stop_guard = project.servers.is_empty().then(|| stop_guard.clone().drop_guard());
            work.await
        };
        tokio::join!(work, guard.run(stop_guard.clone()));
        // A gap that ends the process leaves no later tick to tell of it.
        if !stop.is_cancelled() && guard::has_gap(project).await {
            stop.run_until_cancelled(guard.once()).await;
        }
        Ok(())
    }

    /// Returns when the source has nothing left to do.
    async fn serve(&self, source: &Target, stop: CancellationToken, failures: &Failures) {
        let mut adoption = Adoption::new(source);
        if self.wants(Part::Capture) && self.once {
            stop.run_until_cancelled(adoption.look()).await;
        } else if self.wants(Part::Capture) {
            tokio::spawn(stop.clone().run_until_cancelled_owned(adoption.keep_looking()));
        }
        let mut tasks = Vec::new();
        if self.wants(Part::Relay) {
            let mode = if self.once { Mode::Once } else { Mode::Follow };
            // A pipeline must give up early enough to release its lease, or the next run would stand by.
            let timing = Timing { grace: Timing::default().grace.min(self.grace() / 2), ..Timing::default() };
            tasks.extend(
                source
                    .pipelines
                    .iter()
                    .map(|pipeline| failures.spawn(relay(pipeline.clone().with_timing(timing), mode, stop.clone()))),
            );
        }
        if self.once && self.wants(Part::Capture) {
            let (source, stop) = (source.clone(), stop.clone());
            tasks.push(failures.spawn(async move {
                let outcome = stop.run_until_cancelled(fence(&source)).await;
                outcome.unwrap_or(Ok(())).map_err(|error| error.context(&source.name))
            }));
        }
        if tasks.is_empty() && !self.once && self.only != [Part::Relay] {
            stop.cancelled().await;
        }
        join_all(tasks).await;
    }
}

async fn relay(pipeline: Pipeline, mode: Mode, stop: CancellationToken) -> Result<()> {
    let summary = pipeline.run(mode, stop).await?;
    let (name, events) = (pipeline.name(), count(summary.events, "event"));
    if summary.stood_by {
        info!("pipeline {name} is run by another process");
    } else if mode == Mode::Once && !summary.caught_up {
        warn!("pipeline {name} delivered {events} and has more to do");
    } else {
        info!("pipeline {name} delivered {events}");
    }
    Ok(())
}

/// Waits until all that has been committed is captured, riding out a short outage as pipelines do.
async fn fence(source: &Target) -> Result<()> {
    for pause in [1, 2, 3, 4].map(Duration::from_secs) {
        match try_fence(source).await {
            Err(error) if error.is_transient() => sleep(pause).await,
            outcome => return outcome,
        }
    }
    try_fence(source).await
}

async fn try_fence(source: &Target) -> Result<()> {
    let mut is_idle = true;
    for feed in [Feed::Capture, Feed::Track] {
        if !source.database.tables(feed, None).await?.is_empty() {
            source.database.fence(feed, PATIENCE).await?;
            is_idle = false;
        }
    }
    if is_idle {
        warn!("source {} has no table enabled; `wakeline apply` enables those that the file lists", source.name);
    }
    Ok(())
}
