//! The loop: survey, observe, repair, report, alert.

use std::{
    cmp::Reverse,
    collections::BTreeMap,
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{
    FutureExt, StreamExt,
    future::{BoxFuture, join_all},
    stream,
};
use jiff::Timestamp;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use wakeline_core::{
    Database, Error, Result,
    health::{Facts, Finding, Guarded, Severity, Survey, Ward},
};

use crate::{
    DatabaseReport, Estimator, GuardSettings, Mode, Report, ServerReport, Trend,
    alerts::Alerts,
    decide::{Request, decide, share_boosts},
    diagnose,
    drift::Drift,
    keeper::{self, Keeper, label, within},
};

/// How many of a server's databases are worked on at once.
const AT_ONCE: usize = 8;
/// The longest that one database may hold up a tick.
const TURN_LIMIT: Duration = Duration::from_secs(120);
const JOURNAL_LINES: u32 = 20;

/// A `[source]` or `[server]` entry.
#[derive(Clone)]
pub struct Watched {
    pub name: String,
    pub server: Arc<dyn Guarded>,
    /// `None` means every CDC database, later ones too.
    pub databases: Option<Vec<String>>,
    pub exclude: Vec<String>,
    /// For a source: the database whose capture instances the guard keeps in line with their tables.
    pub evolve: Option<Arc<dyn Database>>,
}

impl Watched {
    /// Every CDC database on `server`.
    pub fn all(name: impl Into<String>, server: Arc<dyn Guarded>) -> Self {
        Self { name: name.into(), server, databases: None, exclude: Vec::new(), evolve: None }
    }

    pub async fn survey(&self) -> Survey {
        // Letter case is left to `names`, since a catalog may or may not ignore it.
        let mut survey = match self.databases.as_deref() {
            Some([only]) if !only.contains('@') => self.server.survey(Some(only)).await,
            _ => self.server.survey(None).await,
        };
        survey.wards.retain(|ward| {
            let names = |name: &String| name.eq_ignore_ascii_case(ward.database()) || *name == label(ward.as_ref());
            self.databases.as_ref().is_none_or(|wanted| wanted.iter().any(names)) && !self.exclude.iter().any(names)
        });
        survey
    }
}

type Probe = Box<dyn Fn() -> BoxFuture<'static, Vec<Finding>> + Send + Sync>;

pub struct Guard {
    settings: GuardSettings,
    servers: Vec<(Watched, BTreeMap<String, Memory>)>,
    alerts: Alerts,
    probes: Vec<(String, Probe)>,
    reports: watch::Sender<Arc<Report>>,
    started: Instant,
}

/// What is kept of a database between ticks. Losing it costs only smoothness.
#[derive(Default)]
struct Memory {
    keeper: Keeper,
    trend: Trend,
    estimator: Estimator,
    drift: Drift,
}

/// What all of a tick's databases share.
#[derive(Clone, Copy)]
struct Tick<'a> {
    settings: &'a GuardSettings,
    /// Seconds on a clock that never jumps.
    at: f64,
    audit: bool,
}

impl Guard {
    /// `state` names the file that keeps open alerts across restarts.
    pub fn new(settings: GuardSettings, watched: Vec<Watched>, state: Option<&Path>) -> Result<Self> {
        Ok(Self {
            alerts: Alerts::new(&settings, state)?,
            servers: watched.into_iter().map(|watched| (watched, BTreeMap::new())).collect(),
            probes: Vec::new(),
            settings,
            reports: watch::Sender::default(),
            started: Instant::now(),
        })
    }

    /// Alerts on what `probe` finds after each tick, as if of the entry `name`. Reports leave it out.
    pub fn also_alert_on<F>(&mut self, name: &str, probe: impl Fn() -> F + Send + Sync + 'static)
    where
        F: Future<Output = Vec<Finding>> + Send + 'static,
    {
        self.probes.push((name.to_owned(), Box::new(move || probe().boxed())));
    }

    async fn alert(&mut self, report: &Report, at_once: bool) {
        let mut report = report.clone();
        let probes: Vec<_> = self.probes.iter().map(|(_, probe)| probe()).collect();
        let found = join_all(probes).await;
        for ((name, _), findings) in self.probes.iter().zip(found) {
            report.servers.push(ServerReport { name: name.clone(), findings, databases: Vec::new() });
        }
        self.alerts.follow(&report, at_once).await;
    }

    /// Follows the report of each tick.
    pub fn reports(&self) -> watch::Receiver<Arc<Report>> {
        self.reports.subscribe()
    }

    /// Ticks until `stop`. Stopping may cut a repair short, which is as safe as a crash.
    pub async fn run(&mut self, stop: CancellationToken) {
        stop.run_until_cancelled(async {
            let mut ticks = tokio::time::interval(self.settings.interval);
            ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
            loop {
                ticks.tick().await;
                let report = self.tick().await;
                self.alert(&report, false).await;
            }
        })
        .await;
    }

    /// One tick that alerts nobody.
    pub async fn tick(&mut self) -> Arc<Report> {
        self.look(false).await
    }

    /// One tick, whose alerts go out at once since no later tick will confirm them.
    pub async fn once(&mut self) -> Arc<Report> {
        let report = self.tick().await;
        self.alert(&report, true).await;
        report
    }

    /// A look that writes nothing and alerts nobody. `audit` adds doctor's checks of settings and grants.
    pub async fn examine(settings: &GuardSettings, watched: Vec<Watched>, audit: bool) -> Result<Arc<Report>> {
        let settings = GuardSettings { mode: Mode::Observe, ..settings.clone() };
        Ok(Self::new(settings, watched, None)?.look(audit).await)
    }

    async fn look(&mut self, audit: bool) -> Arc<Report> {
        let sights = join_all(self.servers.iter().map(|(watched, _)| Sight::of(watched))).await;
        // Entries may share a node, so boosts are shared out among all of them.
        let all: Vec<_> = sights.iter().flat_map(|sight| &sight.facts).map(|facts| facts.as_ref().ok()).collect();
        let mut requests = share_boosts(&all, &self.settings).into_iter();

        let tick = Tick { settings: &self.settings, at: self.started.elapsed().as_secs_f64(), audit };
        let mut servers = Vec::new();
        for ((watched, memories), sight) in self.servers.iter_mut().zip(sights) {
            let requests = requests.by_ref().take(sight.facts.len()).collect();
            servers.push(tick.server(watched, sight, requests, memories));
        }
        let servers = join_all(servers).await;
        let report = Arc::new(Report { at: Some(Timestamp::now()), servers });
        self.reports.send_replace(report.clone());
        report
    }
}

/// A server's databases, and a first look at each.
struct Sight {
    survey: Survey,
    facts: Vec<Result<Facts>>,
}

impl Sight {
    async fn of(watched: &Watched) -> Self {
        let mut survey = watched.survey().await;
        let looks: Vec<_> = survey.wards.iter_mut().map(|ward| keeper::observe(ward.as_mut()).boxed()).collect();
        let facts = stream::iter(looks).buffered(AT_ONCE).collect().await;
        Self { survey, facts }
    }
}

impl Tick<'_> {
    async fn server(
        self,
        watched: &Watched,
        sight: Sight,
        requests: Vec<Request>,
        memories: &mut BTreeMap<String, Memory>,
    ) -> ServerReport {
        let Sight { survey: Survey { unreachable, wards }, facts: observed } = sight;
        let severity = if wards.is_empty() { Severity::Critical } else { Severity::Warning };
        let silent = |(host, error): &(String, Error)| failure(severity, "host", error).about(host);
        let mut report = ServerReport { name: watched.name.clone(), ..ServerReport::default() };
        report.findings.extend(unreachable.iter().map(silent));

        let mut turns = Vec::new();
        for ((ward, facts), request) in wards.into_iter().zip(observed).zip(requests) {
            let memory = memories.remove(&label(ward.as_ref())).unwrap_or_default();
            turns.push(self.turn(watched, ward, facts, request, memory).boxed());
        }
        let turns: Vec<_> = stream::iter(turns).buffer_unordered(AT_ONCE).collect().await;

        // A database that has gone while every host answers has had CDC turned off. Otherwise it may be down.
        memories.retain(|_, _| !unreachable.is_empty());
        report.databases.extend(memories.keys().map(|name| DatabaseReport {
            name: name.clone(),
            findings: vec![Finding::critical("access", "no host that answers has this database")],
            ..DatabaseReport::default()
        }));
        for (database, memory) in turns {
            memories.insert(database.name.clone(), memory);
            report.databases.push(database);
        }
        report.databases.sort_by_key(|database| (Reverse(database.worst()), database.name.clone()));
        report
    }

    async fn turn(
        self,
        watched: &Watched,
        mut ward: Box<dyn Ward>,
        facts: Result<Facts>,
        request: Request,
        mut memory: Memory,
    ) -> (DatabaseReport, Memory) {
        let mut report = DatabaseReport { name: label(ward.as_ref()), ..DatabaseReport::default() };
        let work = async { self.tend(watched, ward.as_mut(), facts?, request, &mut memory, &mut report).await };
        if let Err(error) = within(TURN_LIMIT, work).await {
            // For doctor, lacking the rights to look is not knowing. For the guard it is failing at its job.
            let severity = if self.audit && !error.is_transient() { Severity::Unknown } else { Severity::Critical };
            report.findings.push(failure(severity, "access", &error));
        }
        report.findings.sort_by_key(|finding| Reverse(finding.severity));
        (report, memory)
    }

    async fn tend(
        self,
        watched: &Watched,
        ward: &mut dyn Ward,
        mut facts: Facts,
        request: Request,
        memory: &mut Memory,
        report: &mut DatabaseReport,
    ) -> Result<()> {
        let settings = self.settings;
        if settings.mode == Mode::Repair {
            facts = memory.keeper.repair(ward, facts, settings, request).await?;
        }
        if let Some(primary) = &facts.primary {
            report.forecast = memory.trend.forecast(facts.now, primary, settings);
            let estimate = memory.estimator.update(self.at, primary);
            report.catch_up = primary.memo.boosted_since.map(|_| estimate);
            if let Some(database) = watched.evolve.as_ref().filter(|_| settings.mode == Mode::Repair) {
                report.findings.extend(
                    memory
                        .drift
                        .follow(database.as_ref(), ward, &primary.node, settings.drop_old_instances, facts.now)
                        .await,
                );
            }
            report.journal = ward.journal(JOURNAL_LINES).await.unwrap_or_default();
        }
        let pending = decide(&facts, settings, Request::Upkeep);
        let backoff = &memory.keeper.backoff;
        report.findings.extend(diagnose(&facts, &report.forecast, &pending, backoff, |it| ward.script(it), settings));
        if self.audit {
            report.findings.extend(ward.audit().await);
        }
        report.facts = Some(facts);
        Ok(())
    }
}

pub(crate) fn failure(severity: Severity, check: &str, error: &Error) -> Finding {
    Finding::new(severity, check, &error.message).fix(error.fix.clone().unwrap_or_default())
}
