//! The capture and cleanup jobs: Agent jobs with settings in `msdb`, or entries for Azure's scheduler.

use super::cycle;
use super::procedures::{edit, owned};
use crate::error::Result;
use crate::query::Context;
use crate::server::agent::{Job, Schedule, Step};
use crate::session::{Arguments, Procedure, Runner};
use crate::store::{Node, Platform, World};
use crate::syntax::fields;
use crate::types::temporal::{HOUR, SECOND};
use crate::types::{Row, Value};

#[derive(Clone, Copy, PartialEq)]
pub enum JobKind {
    Capture,
    Cleanup,
}

/// A job holds zeros for the other job's settings.
#[derive(Clone, Copy, Default)]
pub struct Settings {
    pub max_transactions: i64,
    pub max_scans: i64,
    pub continuous: i64,
    pub interval: i64,
    pub retention: i64,
    pub threshold: i64,
}

/// What makes an Agent job one of CDC's.
#[derive(Clone, Copy)]
pub struct CdcJob {
    pub database: i32,
    pub kind: JobKind,
    pub settings: Settings,
}

macro_rules! with_settings {
    ($first:literal) => {
        concat!(
            $first,
            ", @maxtrans int = NULL, @maxscans int = NULL, @continuous bit = NULL, @pollinginterval bigint = NULL, ",
            "@retention bigint = NULL, @threshold bigint = NULL"
        )
    };
}

pub static ALL: &[Procedure] = &[
    Procedure::new("sys.sp_cdc_add_job", with_settings!("@job_type nvarchar(20), @start_job bit = 1"), |runner, a| {
        let kind = JobKind::of(a)?;
        add(runner, kind, Settings::initial(&runner.shared.snapshot(), kind).with(kind, a)?, a.flag("@start_job"))
    }),
    Procedure::new("sys.sp_cdc_change_job", with_settings!("@job_type nvarchar(20) = N'capture'"), change),
    Procedure::new("sys.sp_cdc_drop_job", "@job_type nvarchar(20)", drop_job),
    Procedure::new("sys.sp_cdc_start_job", "@job_type nvarchar(20) = N'capture'", |runner, a| control(runner, a, true)),
    Procedure::new("sys.sp_cdc_stop_job", "@job_type nvarchar(20) = N'capture'", |runner, a| control(runner, a, false)),
    Procedure::new("sys.sp_cdc_help_jobs", "", help),
    Procedure::new(
        "sys.sp_cdc_scan",
        "@maxtrans int = 500, @maxscans int = 10, @continuous tinyint = 0, @pollinginterval bigint = 0",
        scan,
    ),
    Procedure::new("sys.sp_MScdc_cleanup_job", "", |runner, _| {
        let retention = runner.read(|cx, _| stored(cx, JobKind::Cleanup))?.retention;
        edit(runner, move |database| database.clean_by_retention(retention))
    }),
    Procedure::new(
        "sys.sp_cdc_set_scheduler_job",
        "@jobType nvarchar(20), @state nvarchar(20), @abortTask int = NULL",
        |runner, a| {
            ensure!(
                runner.shared.snapshot().is_azure_database(),
                2812,
                "Could not find stored procedure 'sys.sp_cdc_set_scheduler_job'."
            );
            let (kinds, pause) = (a.required("@jobType")?, a.required("@state")? == "pause");
            pause_scheduler(runner, [kinds != "cleanup", kinds != "capture"], pause)
        },
    ),
];

impl JobKind {
    fn of(arguments: &Arguments) -> Result<Self> {
        match arguments.text("@job_type").unwrap_or_default().trim().to_lowercase().as_str() {
            "capture" => Ok(Self::Capture),
            "cleanup" => Ok(Self::Cleanup),
            other => {
                fail!(22992, "The specified @job_type, {other}, is not supported. It must be N'capture' or N'cleanup'.")
            }
        }
    }

    pub fn name(self) -> &'static str {
        ["capture", "cleanup"][self as usize]
    }
}

impl Settings {
    /// Drains any backlog in one cycle.
    pub const UNLIMITED: Self =
        Self { max_transactions: 10_000, max_scans: i64::MAX, continuous: 0, interval: 0, retention: 0, threshold: 0 };

    pub fn initial(world: &World, kind: JobKind) -> Self {
        let (recent, continuous) = (world.version >= 2025, i64::from(!world.is_azure_database()));
        let max_scans =
            if matches!(world.platform, Platform::AzureSqlDatabase | Platform::ManagedInstance) { 100 } else { 10 };
        let max_transactions = if recent { 10_000 } else { 500 };
        match kind {
            JobKind::Capture => {
                Self { max_transactions, max_scans, continuous, interval: 5 * continuous, ..Self::default() }
            }
            JobKind::Cleanup => {
                Self { retention: 4320, threshold: if recent { 4999 } else { 5000 }, ..Self::default() }
            }
        }
    }

    fn with(mut self, kind: JobKind, arguments: &Arguments) -> Result<Self> {
        let rules = [
            ("@maxtrans", JobKind::Capture, &mut self.max_transactions, 1..=i64::MAX, 22991),
            ("@maxscans", JobKind::Capture, &mut self.max_scans, 1..=i64::MAX, 22970),
            ("@continuous", JobKind::Capture, &mut self.continuous, 0..=1, 22998),
            ("@pollinginterval", JobKind::Capture, &mut self.interval, 0..=86_399, 22990),
            ("@retention", JobKind::Cleanup, &mut self.retention, 1..=52_594_800, 22994),
            ("@threshold", JobKind::Cleanup, &mut self.threshold, 1..=i64::MAX, 22850),
        ];
        for (name, owner, setting, range, number) in rules {
            let Some(value) = arguments.int(name) else { continue };
            ensure!(
                owner == kind,
                22996 - owner as i32,
                "A value for {name} cannot be specified for a {} job.",
                kind.name()
            );
            ensure!(range.contains(&value), number, "The value specified for the parameter {name} is out of range.");
            *setting = value;
        }
        self.interval *= self.continuous;
        Ok(self)
    }

    pub fn row(self) -> Row {
        row![self.max_transactions, self.max_scans, self.continuous, self.interval, self.retention, self.threshold]
    }
}

impl Node {
    fn cdc_job(&self, database: &str, kind: JobKind) -> Option<(usize, CdcJob)> {
        let (id, mut jobs) = (self.hosted(database)?.id, self.agent.jobs.iter().enumerate());
        jobs.find_map(|(at, job)| Some((at, job.cdc.filter(|cdc| cdc.database == id && cdc.kind == kind)?)))
    }

    fn existing_cdc_job(&self, database: &str, kind: JobKind) -> Result<(usize, CdcJob)> {
        ensure!(
            self.agent.has_cdc_jobs,
            22993,
            "The job table 'dbo.cdc_jobs' could not be found in the msdb system database."
        );
        self.cdc_job(database, kind)
            .ok_or_else(|| error!(22997, "The {} job for database '{database}' does not exist.", kind.name()))
    }

    pub fn drop_cdc_jobs(&mut self, database: &str, chosen: impl Fn(JobKind) -> bool) {
        let Ok(hosted) = self.hosted_mut(database) else { return };
        let id = hosted.id;
        if chosen(JobKind::Capture) {
            hosted.reader.release(0);
        }
        self.agent.jobs.retain(|job| !job.cdc.is_some_and(|cdc| cdc.database == id && chosen(cdc.kind)));
    }
}

impl World {
    fn add_cdc_job(
        &mut self,
        node: usize,
        database: &str,
        kind: JobKind,
        settings: Settings,
        start: bool,
    ) -> Result<()> {
        let (now, node) = (self.now(), &mut self.nodes[node]);
        let (id, mut name) = (node.hosted_mut(database)?.id, format!("cdc.{database}_{}", kind.name()));
        if node.agent.jobs.iter().any(|job| job.name == name) {
            name += &format!(
                ".{}",
                crate::types::display(&Value::new_guid(), crate::types::Type::NAME).unwrap_or_default()
            );
        }
        let step = |command: String| Step {
            name: command.clone(),
            command,
            database: database.to_owned(),
            retries: 10,
            interval: 1,
        };
        let announce = (kind == JobKind::Capture).then(|| step("PRINT N'Starting the collection job.'".into()));
        let schedule = match kind {
            JobKind::Capture => {
                Schedule { kind: Schedule::AT_START, ..node.agent.new_schedule("CDC capture agent schedule.") }
            }
            JobKind::Cleanup => Schedule { start: 20_000, ..node.agent.new_schedule("CDC cleanup agent schedule.") },
        };
        node.agent.has_cdc_jobs = true;
        node.agent.jobs.push(Job {
            steps: announce.into_iter().chain([step(format!("sys.sp_MScdc_{}_job", kind.name()))]).collect(),
            schedules: vec![schedule],
            targeted: true,
            cdc: Some(CdcJob { database: id, kind, settings }),
            ..Job::new(name, now)
        });
        if let Some(job) = node.agent.jobs.last_mut().filter(|_| start && node.agent.running) {
            job.start(now);
        }
        Ok(())
    }

    /// Moves a database's jobs to its new primary, as platforms that do so themselves would.
    pub fn move_cdc_jobs(&mut self, database: &str, from: usize, to: usize) -> Result<()> {
        for kind in [JobKind::Capture, JobKind::Cleanup] {
            let Some((_, old)) = self.nodes[from].cdc_job(database, kind) else { continue };
            [from, to].into_iter().for_each(|node| self.nodes[node].drop_cdc_jobs(database, |own| own == kind));
            let settings = if self.platform == Platform::Rds { Settings::initial(self, kind) } else { old.settings };
            self.add_cdc_job(to, database, kind, settings, kind == JobKind::Capture)?;
        }
        Ok(())
    }

    /// Azure SQL Database captures every 20 seconds and cleans hourly.
    pub fn run_scheduler(&mut self, node: usize, database: &str, catch_up: bool) -> Result<()> {
        let (now, initial, hosted) =
            (self.utc(), Settings::initial(self, JobKind::Capture), self.nodes[node].hosted_mut(database)?);
        let Some((settings, paused)) = hosted.data.cdc.as_ref().map(|cdc| (cdc.settings, cdc.paused)) else {
            return Ok(());
        };
        let mut rounds = [0; 2];
        for ((due, period), rounds) in hosted.reader.due.iter_mut().zip([20 * SECOND, HOUR]).zip(&mut rounds) {
            if now >= *due {
                *rounds = if *due == 0 { 0 } else { 1 + i64::from(catch_up) * (now - *due) / period };
                *due = now + period;
            }
        }
        for _ in 0..if paused[0] { 0 } else { rounds[0] } {
            let outcome = cycle(self, node, database, 0, settings[0].unwrap_or(initial));
            self.nodes[node].hosted_mut(database)?.reader.release(0);
            if outcome? {
                break;
            }
        }
        match settings[1].filter(|_| rounds[1] > 0 && !paused[1]) {
            Some(settings) => self.alter(node, database, |data| data.clean_by_retention(settings.retention)),
            None => Ok(()),
        }
    }
}

pub fn stored(cx: Context, kind: JobKind) -> Result<Settings> {
    let cdc = owned(cx)?;
    if !cx.world.is_azure_database() {
        return Ok(cx.node().existing_cdc_job(&cx.database.name, kind)?.1.settings);
    }
    cdc.settings[kind as usize].ok_or_else(|| error!(22997, "The {} job does not exist.", kind.name()))
}

/// Changes the node, for an owner of a writable CDC database.
fn on_node(runner: &mut Runner, change: impl FnOnce(&mut World, usize, &str) -> Result<()>) -> Result<i32> {
    runner.read(|cx, _| owned(cx).and_then(|_| cx.world.ensure_writable(cx.session.node, cx.database)))?;
    runner.shared.update(|world| change(world, runner.session.node, &runner.session.database)).map(|()| 0)
}

fn store_in_database(runner: &mut Runner, kind: JobKind, settings: Option<Settings>) -> Result<i32> {
    edit(runner, move |database| database.cdc_mut().map(|cdc| cdc.settings[kind as usize] = settings))
}

fn add(runner: &mut Runner, kind: JobKind, settings: Settings, start: bool) -> Result<i32> {
    let (exists, published) =
        runner.read(|cx, _| Ok((stored(cx, kind).is_ok(), cx.database.option("PUBLISHED") == "ON")))?;
    ensure!(
        !published || kind == JobKind::Cleanup,
        22911,
        "The capture job cannot be used when transactional replication is enabled."
    );
    if exists {
        ensure!(
            !runner.shared.snapshot().switch("adding_an_existing_job_fails"),
            22836,
            "The {} job exists already.",
            kind.name()
        );
        return Ok(0);
    }
    if runner.shared.snapshot().is_azure_database() {
        return store_in_database(runner, kind, Some(settings));
    }
    on_node(runner, |world, node, database| world.add_cdc_job(node, database, kind, settings, start))
}

/// Adds a job for a database's first table, unless one exists or replication does the capturing.
pub fn add_default(runner: &mut Runner, kind: JobKind) -> Result<()> {
    match add(runner, kind, Settings::initial(&runner.shared.snapshot(), kind), true) {
        Err(error) if !matches!(error.number, 22836 | 22911) => Err(error),
        _ => Ok(()),
    }
}

fn change(runner: &mut Runner, arguments: &Arguments) -> Result<i32> {
    let kind = JobKind::of(arguments)?;
    let settings = runner.read(|cx, _| stored(cx, kind))?.with(kind, arguments)?;
    if runner.shared.snapshot().is_azure_database() {
        return store_in_database(runner, kind, Some(settings));
    }
    on_node(runner, |world, node, database| {
        let (at, job) = world.nodes[node].existing_cdc_job(database, kind)?;
        world.nodes[node].agent.jobs[at].cdc = Some(CdcJob { settings, ..job });
        Ok(())
    })
}

fn drop_job(runner: &mut Runner, arguments: &Arguments) -> Result<i32> {
    let kind = JobKind::of(arguments)?;
    if runner.shared.snapshot().is_azure_database() {
        return store_in_database(runner, kind, None);
    }
    ensure!(
        runner.read(|cx, _| Ok(cx.is_owner()))?,
        22904,
        "Caller is not authorized to initiate the requested action."
    );
    let (node, database) = (runner.session.node, &runner.session.database);
    runner.shared.update(|world| {
        world.nodes[node].existing_cdc_job(database, kind)?;
        world.nodes[node].drop_cdc_jobs(database, |own| own == kind);
        Ok(0)
    })
}

fn pause_scheduler(runner: &mut Runner, kinds: [bool; 2], pause: bool) -> Result<i32> {
    edit(runner, move |database| {
        let cdc = database.cdc_mut()?;
        cdc.paused = [0, 1].map(|at| if kinds[at] { pause } else { cdc.paused[at] });
        Ok(())
    })
}

fn control(runner: &mut Runner, arguments: &Arguments, start: bool) -> Result<i32> {
    let (kind, world) = (JobKind::of(arguments)?, runner.shared.snapshot());
    if world.is_azure_database() {
        ensure!(
            world.switch("azure_starts_and_stops_jobs"),
            40515,
            "Reference to 'msdb.dbo.cdc_jobs' is not supported in this version."
        );
        return pause_scheduler(runner, [kind == JobKind::Capture, kind == JobKind::Cleanup], !start);
    }
    on_node(runner, |world, node, database| {
        world.control_job(node, world.nodes[node].existing_cdc_job(database, kind)?.0, start)
    })
}

fn help(runner: &mut Runner, _: &Arguments) -> Result<i32> {
    let rows = runner.read(|cx, _| {
        let mut rows = Vec::new();
        for kind in [JobKind::Capture, JobKind::Cleanup] {
            let job = cx.node().cdc_job(&cx.database.name, kind).map(|(at, _)| &cx.node().agent.jobs[at]);
            let names = row![job.map(|job| &job.id), kind.name(), job.map(|job| &job.name)];
            match stored(cx, kind) {
                Ok(settings) => rows.push([names, settings.row()].concat().into()),
                Err(error) if error.number == 22997 => {}
                Err(error) if error.number == 22993 && !cx.world.switch("help_jobs_needs_job_table") => {}
                Err(error) => return Err(error),
            }
        }
        Ok(rows)
    })?;
    let columns =
        "job_id uniqueidentifier, job_type nvarchar(20), job_name sysname, maxtrans int, maxscans int, continuous bit,
        pollinginterval bigint, retention bigint, threshold bigint";
    runner.send_rows(&fields(columns), rows).map(|()| 0)
}

fn scan(runner: &mut Runner, arguments: &Arguments) -> Result<i32> {
    let number = |name: &str| arguments.int(name).unwrap_or(0);
    ensure!(number("@maxtrans") > 0, 22991, "The value specified for the parameter @maxtrans must be greater than 0.");
    ensure!(number("@maxscans") > 0, 22970, "The value specified for the parameter @maxscans must be greater than 0.");
    ensure!(number("@continuous") <= 1, 22998, "The value specified for the parameter @continuous must be 0 or 1.");
    if number("@continuous") == 1 {
        unsupported!("a continuous sp_cdc_scan");
    }
    ensure!(
        number("@pollinginterval") == 0,
        22999,
        "The value of @pollinginterval must be null or 0 in one shot mode."
    );
    let settings =
        Settings { max_transactions: number("@maxtrans"), max_scans: number("@maxscans"), ..Settings::default() };
    let session = runner.session.id;
    on_node(runner, |world, node, database| cycle(world, node, database, session, settings).map(drop))
}
