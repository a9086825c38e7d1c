//! `status`.

use std::{
    cmp::Reverse,
    io::{self, IsTerminal, Write},
    time::Duration,
};

use futures::future::join_all;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;
use wakeline_core::{
    ConsumerStatus, Error, JobState, Result, Status,
    health::{Finding, Severity},
    units::{format_bytes, format_seconds},
};
use wakeline_guard::{DatabaseReport, Forecast, Guard};
use wakeline_relay::{PipelineState, PipelineStatus};

use super::guard;
use crate::{
    project::{Options, Project, Target},
    terminal::{self, DIM, GREEN, RED, YELLOW, align, clip, count, escape, list, paint, paragraph},
};

const REFRESH: Duration = Duration::from_secs(2);
/// How long one database may keep the report waiting.
const PATIENCE: Duration = Duration::from_secs(30);
/// A pipeline registers its position only every few seconds, so a shorter lag cannot be told.
const REGISTRATION_SECONDS: f64 = 10.0;
/// Capture that is further behind than this deserves a look.
const HIGH_LAG_SECONDS: f64 = 300.0;

/// Show how each database and pipeline stands, worst first
#[derive(clap::Args)]
#[command(after_help = "Examples:
  wakeline status --watch
  wakeline status --url sqlserver://db1 --json")]
pub struct Args {
    /// Refresh every two seconds until stopped
    #[arg(short, long)]
    watch: bool,
}

impl Args {
    pub async fn execute(self, options: &Options) -> Result<()> {
        let project = Project::open(options)?;
        loop {
            let reports = gather(&project).await;
            if options.json {
                terminal::print_json(&json!({"databases": reports}))?;
            } else {
                if self.watch && io::stdout().is_terminal() {
                    // Clearing the screen is no colour, so it goes past the filter for NO_COLOR.
                    let _ = io::stdout().write_all(b"\x1b[H\x1b[2J");
                }
                terminal::write(&render(&reports))?;
            }
            if !self.watch || terminal::is_closed() {
                return reports.into_iter().find_map(|report| report.failure).map_or(Ok(()), Err);
            }
            tokio::time::sleep(REFRESH).await;
        }
    }
}

/// From best to worst.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
enum State {
    #[default]
    Ok,
    Off,
    Warning,
    Stopped,
    Failing,
    Gap,
    Unknown,
}

#[derive(Default, Serialize)]
struct Report {
    source: String,
    server: String,
    state: State,
    #[serde(flatten)]
    status: Status,
    pipelines: Vec<PipelineStatus>,
    forecast: Forecast,
    paused_until: Option<Timestamp>,
    /// What kept the report from being whole.
    #[serde(skip)]
    failure: Option<Error>,
}

impl Report {
    async fn of(target: Target) -> Self {
        let mut report = Self { source: target.name.clone(), server: target.server.label(), ..Self::default() };
        match in_time(target.database.status()).await {
            Ok(status) => report.status = status,
            Err(error) => report.fail(error),
        }
        report.status.database = target.database.name().to_owned();
        for pipeline in &target.pipelines {
            match in_time(pipeline.status()).await {
                Ok(status) => report.pipelines.push(status),
                Err(error) => report.fail(error.context(format_args!("pipeline {}", pipeline.name()))),
            }
        }
        report.state = report.state.max(report.judge());
        report
    }

    fn add_forecast(&mut self, guarded: &DatabaseReport) {
        self.forecast = guarded.forecast;
        self.paused_until = guarded
            .facts
            .as_ref()
            .and_then(|facts| facts.primary.as_ref()?.memo.paused_until.filter(|until| *until > facts.now));
        let is_pressing = |it: &Finding| matches!(&*it.check, "log" | "consumer") && it.severity >= Severity::Warning;
        if guarded.findings.iter().any(is_pressing) {
            self.state = self.state.max(State::Warning);
        }
    }

    fn fail(&mut self, error: Error) {
        self.state = State::Unknown;
        self.status.problems.push(error.message.clone());
        self.failure = Some(error.context(&self.source));
    }

    fn judge(&self) -> State {
        let status = &self.status;
        let any_pipeline = |holds: fn(&PipelineStatus) -> bool| self.pipelines.iter().any(holds);
        let findings = [
            (State::Gap, any_pipeline(|pipeline| matches!(pipeline.state, PipelineState::Gap))),
            (State::Failing, any_pipeline(|pipeline| matches!(pipeline.state, PipelineState::Failing))),
            (State::Stopped, status.jobs.iter().any(|job| matches!(job.state, JobState::Stopped | JobState::Missing))),
            (State::Warning, !status.problems.is_empty() || any_pipeline(|pipeline| pipeline.unprotected)),
            (State::Warning, status.tables.iter().any(|table| !table.drift.is_empty())),
            (State::Warning, status.lag_seconds.is_some_and(|lag| lag > HIGH_LAG_SECONDS)),
            (State::Off, !status.enabled),
        ];
        findings.into_iter().find_map(|(state, holds)| holds.then_some(state)).unwrap_or_default()
    }

    fn row(&self) -> Vec<String> {
        let status = &self.status;
        let state = match self.state {
            State::Ok => paint(GREEN, "ok"),
            State::Off => paint(DIM, "off"),
            State::Warning => paint(YELLOW, "warning"),
            State::Stopped => paint(RED, "stopped"),
            State::Failing => paint(RED, "failing"),
            State::Gap => paint(RED, "gap"),
            State::Unknown => paint(RED, "unknown"),
        };
        let job = |name: &str| {
            status.jobs.iter().find(|job| job.name == name).map(|job| format!("{:?}", job.state).to_lowercase())
        };
        let figures = [
            status.lag_seconds.map(format_seconds),
            status.backlog_bytes.map(format_bytes),
            status.changes_per_second.map(|rate| format!("{rate:.0}/s")),
            job("capture"),
            job("cleanup"),
        ];
        let figures = figures.map(|figure| figure.unwrap_or_else(|| paint(DIM, "-")));
        [clip(&escape(&self.source), 20).into_owned(), state].into_iter().chain(figures).collect()
    }

    /// The lines under the database's row.
    fn details(&self) -> Vec<String> {
        let status = &self.status;
        let warn = |text: &str| paragraph(&paint(YELLOW, "  !"), text);
        let mut lines: Vec<_> = status.problems.iter().map(|problem| warn(problem)).collect();
        if self.state == State::Off {
            lines.push(warn("nothing is enabled here yet; `wakeline apply` sets it up"));
        }
        lines.extend(
            self.paused_until.map(|until| warn(&format!("paused until {until:.0}; `wakeline resume` ends it"))),
        );
        let deadlines =
            [(self.forecast.log_full_in, "the log fills"), (self.forecast.unread_expires_in, "unread changes expire")];
        let deadlines =
            deadlines.iter().filter_map(|(left, what)| Some(format!("{what} in {}", format_seconds((*left)?))));
        lines.extend(deadlines.map(|text| paragraph("  ·", &text)));
        for table in status.tables.iter().filter(|table| !table.drift.is_empty()) {
            lines.push(warn(&format!("{} has drifted: {}; see `wakeline evolve`", table.name, table.drift.join("; "))));
        }
        for pipeline in &self.pipelines {
            let mut facts = vec![pipeline.state.as_str().to_owned(), count(pipeline.events, "event")];
            facts.extend((!pipeline.running).then(|| "not running".to_owned()));
            facts.extend(pipeline.consumer.as_deref().and_then(|name| progress(&status.consumers, name)));
            facts.extend(pipeline.unprotected.then(|| "unprotected from cleanup".to_owned()));
            lines.push(paragraph("  ·", &format!("pipeline {} to {}: {}", pipeline.name, pipeline.sink, list(facts))));
            lines.extend(pipeline.problem.iter().map(|problem| paragraph(&paint(RED, "    !"), problem)));
        }
        let mut others: Vec<_> = status.consumers.iter().map(|entry| &entry.consumer.name).collect();
        others.retain(|&name| !self.pipelines.iter().any(|pipeline| pipeline.consumer.as_ref() == Some(name)));
        others.sort();
        others.dedup();
        for name in others {
            lines.extend(
                progress(&status.consumers, name).map(|text| paragraph("  ·", &format!("consumer {name}: {text}"))),
            );
        }
        lines
    }
}

/// How far a consumer is behind in its slower feed, if it is registered.
fn progress(consumers: &[ConsumerStatus], name: &str) -> Option<String> {
    let age = |since: Timestamp| Timestamp::now().duration_since(since).as_secs_f64().max(0.0);
    let feeds = consumers.iter().filter(|entry| entry.consumer.name == name);
    Some(match feeds.map(|entry| entry.oldest_unread).max_by_key(|oldest| oldest.map(Reverse))? {
        Some(oldest) if age(oldest) < REGISTRATION_SECONDS => format!("under {REGISTRATION_SECONDS}s behind"),
        Some(oldest) => format!("{} behind", format_seconds(age(oldest))),
        None => "up to date".to_owned(),
    })
}

async fn in_time<T>(answer: impl Future<Output = Result<T>>) -> Result<T> {
    let late = |_| Err(Error::transient(format!("no answer in {}", format_seconds(PATIENCE.as_secs_f64()))));
    tokio::time::timeout(PATIENCE, answer).await.unwrap_or_else(late)
}

/// One database that fails never hides another.
async fn gather(project: &Project) -> Vec<Report> {
    let (mut targets, mut reports) = (project.sources.clone(), Vec::new());
    let listings = join_all(project.servers.iter().map(|whole| in_time(whole.targets()))).await;
    for (whole, listing) in project.servers.iter().zip(listings) {
        match listing {
            Ok(found) => targets.extend(found),
            Err(error) => {
                let mut report =
                    Report { source: whole.name.clone(), server: whole.server.label(), ..Report::default() };
                report.fail(error);
                reports.push(report);
            }
        }
    }
    let examined = in_time(Guard::examine(&project.config.guard, guard::watched(project), false));
    let (found, examined) = tokio::join!(join_all(targets.into_iter().map(Report::of)), examined);
    reports.extend(found);
    for server in examined.iter().flat_map(|examined| &examined.servers) {
        let whole = project.servers.iter().find(|whole| whole.name == server.name).map(|whole| whole.server.label());
        for database in &server.databases {
            let is_it = |report: &&mut Report| {
                report.status.database == database.name
                    && (report.source == server.name || whole.as_ref() == Some(&report.server))
            };
            reports.iter_mut().filter(is_it).for_each(|report| report.add_forecast(database));
        }
    }
    reports.sort_by_key(|report| Reverse((report.state, report.status.lag_seconds.map(|lag| lag as u64))));
    reports
}

fn render(reports: &[Report]) -> String {
    if reports.is_empty() {
        return "No database here has CDC or Change Tracking enabled.\n".to_owned();
    }
    let header =
        ["DATABASE", "STATE", "LAG", "BACKLOG", "CHANGES", "CAPTURE", "CLEANUP"].map(|title| paint(DIM, title));
    let rows: Vec<_> = [header.to_vec()].into_iter().chain(reports.iter().map(Report::row)).collect();
    let details = [Vec::new()].into_iter().chain(reports.iter().map(Report::details));
    let lines = align(&rows).into_iter().zip(details).flat_map(|(row, details)| [row].into_iter().chain(details));
    lines.map(|line| line + "\n").collect()
}
