//! SQL Server Agent: schedules, steps, retries and history.

use std::thread::Scope;
use std::time::Duration;

use crate::cdc::cycle;
use crate::cdc::jobs::{CdcJob, JobKind, Settings};
use crate::error::Result;
use crate::session::{Session, Shared};
use crate::store::{Sorted, World};
use crate::types::temporal::{self, DAY, HOUR, MINUTE, SECOND};
use crate::types::{Row, Value};

pub const PROGRAM: &str = "SQLAgent";
pub const TICK: Duration = Duration::from_millis(25);

#[derive(Clone)]
pub struct Step {
    pub name: String,
    pub command: String,
    pub database: String,
    pub retries: i64,
    /// Minutes between retries.
    pub interval: i64,
}

/// The fields of `sysschedules`.
#[derive(Clone)]
pub struct Schedule {
    pub id: i32,
    pub name: String,
    pub enabled: bool,
    pub kind: i64,
    /// Days between runs, or a bit for each weekday.
    pub days: i64,
    pub unit: i64,
    pub every: i64,
    /// As HHMMSS.
    pub start: i64,
    /// In local time.
    pub due: Option<i64>,
}

#[derive(Clone, Default)]
pub struct Run {
    step: usize,
    retries: i64,
    /// In UTC.
    wake: i64,
    /// Whether a session is running the step now.
    busy: bool,
    /// What the capture step read when it started.
    settings: Option<Settings>,
}

#[derive(Clone)]
pub struct Job {
    pub id: Value,
    pub name: String,
    pub description: Option<String>,
    pub enabled: bool,
    pub created: i64,
    pub steps: Vec<Step>,
    pub schedules: Vec<Schedule>,
    /// Whether `sp_add_jobserver` has been called.
    pub targeted: bool,
    pub cdc: Option<CdcJob>,
    pub run: Option<Run>,
    /// A start or stop that Agent has yet to act on.
    pub request: Option<bool>,
    pub started: Option<i64>,
    pub stopped: Option<i64>,
    pub last_step: Option<usize>,
}

#[derive(Clone, Default)]
pub struct Agent {
    pub running: bool,
    /// When each of its sessions began.
    pub sessions: Vec<i64>,
    pub jobs: Vec<Job>,
    /// The rows of `sysjobhistory`.
    pub history: Sorted<Row>,
    /// Whether `msdb.dbo.cdc_jobs` exists.
    pub has_cdc_jobs: bool,
    last_schedule: i32,
}

/// A T-SQL step that is ready to run: node, job and step.
type Task = (usize, Value, Step);

impl Schedule {
    pub const DAILY: i64 = 4;
    pub const WEEKLY: i64 = 8;
    pub const AT_START: i64 = 64;

    fn next_after(&self, now: i64) -> Option<i64> {
        let start = self.start / 10_000 * HOUR + self.start / 100 % 100 * MINUTE + self.start % 100 * SECOND;
        let unit = [(2, SECOND), (4, MINUTE), (8, HOUR)].into_iter().find(|unit| unit.0 == self.unit);
        let period = unit.map_or(DAY, |unit| unit.1 * self.every.max(1));
        let runs_on = |day: &i64| match self.kind {
            Self::DAILY => day % self.days.max(1) == 0,
            Self::WEEKLY => self.days >> ((day + 1) % 7) & 1 == 1,
            _ => false,
        };
        (now / DAY..now / DAY + 400).filter(runs_on).find_map(|day| {
            let first = day * DAY + start;
            Some(if now < first { first } else { first + ((now - first) / period + 1) * period })
                .filter(|at| at / DAY == day)
        })
    }
}

impl Job {
    pub fn new(name: String, now: i64) -> Self {
        Self {
            id: Value::new_guid(),
            name,
            description: None,
            enabled: true,
            created: now,
            steps: Vec::new(),
            schedules: Vec::new(),
            targeted: false,
            cdc: None,
            run: None,
            request: None,
            started: None,
            stopped: None,
            last_step: None,
        }
    }

    pub fn start(&mut self, now: i64) {
        // The capture job's first step only prints a message.
        let step = usize::from(self.is_capture());
        (self.run, self.started, self.stopped) = (Some(Run { step, ..Run::default() }), Some(now), None);
    }

    fn is_capture(&self) -> bool {
        self.cdc.is_some_and(|cdc| cdc.kind == JobKind::Capture)
    }
}

impl Agent {
    pub fn new_schedule(&mut self, name: &str) -> Schedule {
        self.last_schedule += 1;
        let (id, name) = (self.last_schedule, name.to_owned());
        Schedule { id, name, enabled: true, kind: Schedule::DAILY, days: 1, unit: 1, every: 0, start: 0, due: None }
    }

    pub fn start(&mut self, now: i64) {
        self.running = true;
        self.sessions.push(now);
        for job in &mut self.jobs {
            (job.started, job.stopped, job.last_step) = (None, None, None);
            job.schedules.iter_mut().for_each(|schedule| schedule.due = None);
            if job.enabled
                && job.targeted
                && job.schedules.iter().any(|own| own.enabled && own.kind == Schedule::AT_START)
            {
                job.start(now);
            }
        }
    }

    /// Adds a line of history. Statuses are 0 failed, 1 succeeded, 2 retrying and 3 cancelled; step 0 is the whole job.
    fn note(&mut self, at: usize, step: usize, status: i32, error: i32, message: &str, now: i64) {
        let job = &self.jobs[at];
        let (began, digits) = (job.started.unwrap_or(now), |time: i64| {
            time / HOUR * 10_000 + time / MINUTE % 60 * 100 + time / SECOND % 60
        });
        let day = temporal::civil(began).strftime("%Y%m%d").to_string().parse::<i32>().ok();
        let name = step.checked_sub(1).and_then(|at| job.steps.get(at)).map_or("(Job outcome)", |step| &step.name);
        let (id, retries) = (self.history.len() + 1, job.run.as_ref().map_or(0, |run| run.retries));
        let duration = digits((now - began).clamp(0, 9999 * HOUR));
        self.history.push(row![
            id,
            &job.id,
            step,
            name,
            error,
            message,
            status,
            day,
            digits(began % DAY),
            duration,
            retries
        ]);
    }
}

impl World {
    /// Stops Agent as a crash does: its jobs still look as if they ran.
    pub fn stop_agent(&mut self, node: usize) {
        let node = &mut self.nodes[node];
        node.agent.running = false;
        node.agent.jobs.iter_mut().for_each(|job| (job.run, job.request) = (None, None));
        node.databases.iter_mut().for_each(|hosted| hosted.reader.release(0));
    }

    pub fn control_job(&mut self, node: usize, at: usize, start: bool) -> Result<()> {
        let (strict, agent) = (self.switch("redundant_job_control_fails"), &mut self.nodes[node].agent);
        ensure!(
            agent.running,
            22022,
            "SQLServerAgent is not currently running so it cannot be notified of this action."
        );
        let job = &mut agent.jobs[at];
        ensure!(
            job.targeted,
            14256,
            "Cannot start job \"{}\" because it does not have any job server(s) defined.",
            job.name
        );
        if job.run.is_some() == start || job.request == Some(start) {
            let state = if start { "already running" } else { "not currently running" };
            ensure!(
                !strict,
                22022,
                "SQLServerAgent Error: Request for job {} refused because the job is {state}.",
                job.name
            );
        }
        job.request = Some(start);
        if !self.switch("job_control_is_delayed") {
            self.obey(node, at);
        }
        Ok(())
    }

    fn obey(&mut self, node: usize, at: usize) {
        let (now, job) = (self.now(), &mut self.nodes[node].agent.jobs[at]);
        match (job.request.take(), &job.run) {
            (Some(true), None) => job.start(now),
            (Some(false), Some(_)) => self.end_job(node, at, 3, "The job was stopped prior to completion."),
            _ => {}
        }
    }

    fn release_log(&mut self, node: usize, at: usize) {
        let node = &mut self.nodes[node];
        let job = &node.agent.jobs[at];
        let own = node
            .databases
            .iter_mut()
            .filter(|hosted| job.is_capture() && job.cdc.is_some_and(|cdc| cdc.database == hosted.id));
        own.for_each(|hosted| hosted.reader.release(0));
    }

    fn end_job(&mut self, node: usize, at: usize, status: i32, message: &str) {
        self.release_log(node, at);
        let (now, agent) = (self.now(), &mut self.nodes[node].agent);
        agent.note(at, 0, status, 0, message, now);
        (agent.jobs[at].run, agent.jobs[at].stopped) = (None, Some(now));
    }

    /// Moves a job on after a step: to the next, to a retry or to its end.
    fn end_step(&mut self, node: usize, at: usize, outcome: Result<()>, ended: i64) {
        self.release_log(node, at);
        let (now, agent) = (self.local(ended), &mut self.nodes[node].agent);
        let job = &mut agent.jobs[at];
        let Some(Run { step, retries, .. }) = job.run else { return };
        let Some(Step { retries: allowed, interval, .. }) = job.steps.get(step).cloned() else { return };
        let (is_last, retry) = (step + 1 == job.steps.len(), outcome.is_err() && retries < allowed);
        job.last_step = Some(step + 1);
        job.run = Some(match retry {
            true => Run { step, retries: retries + 1, wake: ended + interval * MINUTE, ..Run::default() },
            false => Run { step: step + 1, ..Run::default() },
        });
        match &outcome {
            Ok(()) => agent.note(at, step + 1, 1, 0, "The step succeeded.", now),
            Err(error) => agent.note(at, step + 1, if retry { 2 } else { 0 }, error.number, &error.message, now),
        }
        match outcome {
            Ok(()) if is_last => self.end_job(node, at, 1, "The job succeeded."),
            Err(_) if !retry => self.end_job(node, at, 0, "The job failed."),
            _ => {}
        }
    }

    /// Runs the capture step's cycles that are due: one, or with `catch_up` all that the time passed would have held.
    fn run_capture_step(&mut self, node: usize, at: usize, catch_up: bool) {
        let now = self.utc();
        loop {
            let job = &mut self.nodes[node].agent.jobs[at];
            let (Some(run), Some(cdc)) = (job.run.as_mut().filter(|run| run.wake <= now), job.cdc) else { return };
            let (settings, database) = (*run.settings.get_or_insert(cdc.settings), job.steps[0].database.clone());
            let began = if catch_up && run.wake > 0 { run.wake } else { now };
            match cycle(self, node, &database, 0, settings) {
                Ok(drained) if settings.continuous == 1 => {
                    let pause = (settings.interval * SECOND).max(SECOND / 50);
                    let run = self.nodes[node].agent.jobs[at].run.get_or_insert_default();
                    run.wake = if drained { now } else { began } + pause;
                }
                outcome => self.end_step(node, at, outcome.map(drop), began),
            }
        }
    }

    fn tick_job(&mut self, node: usize, at: usize, catch_up: bool) -> Option<Task> {
        self.obey(node, at);
        let (now, utc, job) = (self.now(), self.utc(), &mut self.nodes[node].agent.jobs[at]);
        let mut is_due = false;
        for schedule in job
            .schedules
            .iter_mut()
            .filter(|own| own.kind != Schedule::AT_START && own.due.is_none_or(|due| due <= now))
        {
            is_due |= schedule.due.is_some() && schedule.enabled;
            schedule.due = schedule.next_after(now);
        }
        if is_due && job.enabled && job.targeted && job.run.is_none() {
            job.start(now);
        }
        if job.is_capture() {
            self.run_capture_step(node, at, catch_up);
            return None;
        }
        let run = job.run.as_mut().filter(|run| !run.busy && run.wake <= utc)?;
        let step = job.steps.get(run.step)?.clone();
        run.busy = true;
        Some((node, job.id.clone(), step))
    }

    /// Does all background work that is due, and gives the T-SQL steps that must be run.
    pub fn tick(&mut self, catch_up: bool) -> Vec<Task> {
        let mut tasks = Vec::new();
        for node in 0..self.nodes.len() {
            let names: Vec<_> = self.nodes[node].databases.iter().map(|hosted| hosted.data.name.clone()).collect();
            for name in names {
                if !self.nodes[node].down && self.is_primary(node, &name) != Some(false) {
                    // A failure is in `sys.dm_cdc_errors`, and the next tick tries again.
                    let _ = self.maintain(node, &name, catch_up);
                }
            }
            let jobs = if self.nodes[node].agent.running { self.nodes[node].agent.jobs.len() } else { 0 };
            tasks.extend((0..jobs).filter_map(|at| self.tick_job(node, at, catch_up)));
        }
        tasks
    }

    fn maintain(&mut self, node: usize, name: &str, catch_up: bool) -> Result<()> {
        self.clean_tracking(node, name)?;
        let _ = self.reserve_log(node, name, 0);
        let data = &self.nodes[node].hosted_mut(name)?.data;
        if data.option("PUBLISHED") == "ON" && data.cdc.as_ref().is_some_and(|cdc| cdc.unread.last().is_some()) {
            cycle(self, node, name, 0, Settings::UNLIMITED)?;
        }
        if self.is_azure_database() { self.run_scheduler(node, name, catch_up) } else { Ok(()) }
    }
}

fn run(shared: &Shared, (node, id, step): Task) {
    let outcome = Session::run_locally(shared, node, PROGRAM, &step.database, &[step.command]).map(drop);
    shared.update(|world| {
        let own = |job: &Job| job.id == id && job.run.as_ref().is_some_and(|run| run.busy);
        if let Some(at) = world.nodes[node].agent.jobs.iter().position(own) {
            world.end_step(node, at, outcome, world.utc());
        }
    });
}

/// One tick of the background thread. Steps get threads of their own, since one may wait for a lock.
pub fn tick<'s>(shared: &'s Shared, scope: &'s Scope<'s, '_>) {
    for task in shared.update(|world| world.tick(false)) {
        crate::stand_in::thread().spawn_scoped(scope, move || run(shared, task)).expect("a thread can be started");
    }
}

/// Changes the world, and returns when the jobs that are then due have run.
pub fn settle(shared: &Shared, change: impl FnOnce(&mut World)) {
    let mut tasks = shared.update(|world| {
        // Schedules must know their next run before the clock moves.
        let mut tasks = world.tick(false);
        change(world);
        tasks.extend(world.tick(true));
        tasks
    });
    loop {
        let idle = tasks.is_empty();
        tasks.into_iter().for_each(|task| run(shared, task));
        let world = shared.snapshot();
        let mut jobs = world.nodes.iter().flat_map(|node| &node.agent.jobs);
        if jobs.any(|job| job.run.as_ref().is_some_and(|run| run.busy)) {
            std::thread::sleep(TICK);
        } else if idle {
            return;
        }
        tasks = shared.update(|world| world.tick(false));
    }
}
