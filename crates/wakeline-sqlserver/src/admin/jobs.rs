//! The capture and cleanup jobs: their settings, and whether they run.

use std::{ops::RangeInclusive, time::Duration};

use serde::Deserialize;
use wakeline_core::{JobState, Plan, Result, SourceSpec};

use super::{Planner, schedule};
use crate::{
    driver::{Connection, Failure},
    platform::{Facts, Platform},
    sql::{self, fill},
};

const MAX_RETENTION: i64 = 52_594_800;
/// The server has never had a CDC job, or this database has none.
const NO_JOBS: &[u32] = &[22993, 22997, 22901];

/// A row of `sp_cdc_help_jobs`. Each job holds 0 for the other's settings.
#[derive(Deserialize)]
pub struct Job {
    job_type: String,
    pub maxtrans: Option<i64>,
    maxscans: Option<i64>,
    continuous: Option<bool>,
    pub pollinginterval: Option<i64>,
    pub retention: Option<i64>,
    threshold: Option<i64>,
}

/// The capture job and the cleanup job. `None` if this login may not ask.
pub async fn settings(connection: &mut Connection) -> Result<Option<(Option<Job>, Option<Job>)>> {
    let jobs = match connection.rows::<Job>(sql!("jobs/settings"), &[]).await {
        Err(failure) if failure.is(NO_JOBS) => Some(Vec::new()),
        rows => Failure::optional(rows)?,
    };
    Ok(jobs.map(|jobs| {
        let (capture, cleanup): (Vec<_>, Vec<_>) = jobs.into_iter().partition(|job| job.job_type == "capture");
        (capture.into_iter().next(), cleanup.into_iter().next())
    }))
}

/// The states of the capture job and the cleanup job.
pub async fn states(connection: &mut Connection, facts: &Facts) -> Result<(JobState, JobState)> {
    #[derive(Deserialize)]
    struct Row {
        job_type: String,
        is_enabled: bool,
        is_running: bool,
    }
    if facts.platform() == Platform::AzureDatabase {
        // Its scheduler captures with or without an entry, but cleans up only with one.
        let cleanup =
            settings(connection).await?.map(|(_, cleanup)| cleanup.map_or(JobState::Missing, |_| JobState::Scheduled));
        return Ok((JobState::Scheduled, cleanup.unwrap_or(JobState::Unknown)));
    }
    let rows = Failure::optional(connection.rows::<Row>(sql!("jobs/states"), &[]).await)?.unwrap_or_default();
    // Anyone but a sysadmin may be shown no jobs although there are some.
    let stored = if facts.is_sysadmin { Some((None, None)) } else { settings(connection).await? };
    let state = |kind, idle, is_stored: Option<bool>| match rows.iter().find(|row| row.job_type == kind) {
        Some(Row { is_running: true, .. }) => JobState::Running,
        Some(Row { is_enabled: true, .. }) => idle,
        Some(_) => JobState::Stopped,
        None if is_stored == Some(false) => JobState::Missing,
        None => JobState::Unknown,
    };
    Ok((
        state("capture", JobState::Stopped, stored.as_ref().map(|jobs| jobs.0.is_some())),
        state("cleanup", JobState::Scheduled, stored.as_ref().map(|jobs| jobs.1.is_some())),
    ))
}

/// True only if the server says so: no answer means unknown.
pub async fn is_agent_stopped(connection: &mut Connection, facts: &Facts) -> Result<bool> {
    #[derive(Deserialize)]
    struct Service {
        status: Option<i32>,
    }
    if facts.platform() != Platform::SqlServer {
        return Ok(false);
    }
    let services = Failure::optional(connection.rows::<Service>(sql!("jobs/agent"), &[]).await)?;
    Ok(services.unwrap_or_default().iter().any(|service| matches!(service.status, Some(1 | 7))))
}

pub fn minutes(plan: &mut Plan, retention: Duration) -> i64 {
    let minutes = i64::try_from(retention.as_secs().div_ceil(60)).unwrap_or(i64::MAX);
    check(plan, "retention in minutes", Some(minutes), 1..=MAX_RETENTION);
    minutes
}

fn check(plan: &mut Plan, name: &str, value: Option<i64>, range: RangeInclusive<i64>) {
    if let Some(value) = value.filter(|value| !range.contains(value)) {
        plan.problem(format!("{name} cannot be {value}"), format!("use {} to {}", range.start(), range.end()));
    }
}

/// The warning for a retention that shrinks.
pub fn shorter(now: Option<i64>, wish: i64) -> Option<String> {
    let now = now.filter(|now| wish < *now)?;
    Some(format!("Retention falls from {now} to {wish} minutes, so the next cleanup removes older changes."))
}

/// `makes_jobs` says that an earlier step enables the database's first table, which creates both jobs.
pub(super) async fn plan(planner: &mut Planner, facts: &Facts, spec: &SourceSpec, makes_jobs: bool) -> Result<()> {
    let (wishes, plan) = (&spec.jobs, &mut planner.plan);
    let retention = spec.retention.map(|retention| minutes(plan, retention));
    let (maxtrans, maxscans) = (wishes.maxtrans.map(i64::from), wishes.maxscans.map(i64::from));
    let (mut continuous, mut interval) = (wishes.continuous.map(i64::from), wishes.pollinginterval);
    for (name, value) in [("maxtrans", maxtrans), ("maxscans", maxscans), ("threshold", wishes.threshold)] {
        check(plan, name, value, 1..=i32::MAX.into());
    }
    let is_azure = facts.platform() == Platform::AzureDatabase;
    if is_azure && (continuous.take().is_some() | interval.take().is_some() || wishes.cleanup_schedule.is_some()) {
        plan.notes.push(
            "Azure SQL Database has a fixed schedule: continuous, pollinginterval and cleanup_schedule do nothing."
                .into(),
        );
    }
    check(plan, "pollinginterval", interval, 0..=if continuous == Some(0) { 0 } else { 86_399 });
    if continuous == Some(0) {
        interval = Some(0);
        plan.notes.push("With continuous = false, the capture job scans once each time it is started.".into());
    }

    let stored = if facts.is_cdc_enabled { settings(&mut planner.connection).await? } else { Some((None, None)) };
    let (mut capture, mut cleanup) = stored.unwrap_or_default();
    // While the guard boosts capture or holds cleanup, what counts is what it will put back.
    let memo = planner.memo().await?;
    if let (Some(job), Some(saved), Some(_)) = (&mut capture, memo.saved.capture, memo.boosted_since) {
        (job.maxtrans, job.maxscans) = (Some(saved.maxtrans), Some(saved.maxscans));
        (job.continuous, job.pollinginterval) = (Some(saved.continuous), Some(saved.pollinginterval));
    }
    let held = memo.saved.cleanup.filter(|saved| Some(saved.retention) == retention).and(memo.held_retention);
    if let Some(job) = cleanup.as_mut().filter(|job| held.is_some() && job.retention == held) {
        job.retention = retention;
    }
    let has = |job: &Option<Job>, read: fn(&Job) -> Option<i64>| job.as_ref().and_then(read);
    let changed = arguments(&[
        ("maxtrans", maxtrans, has(&capture, |job| job.maxtrans)),
        ("maxscans", maxscans, has(&capture, |job| job.maxscans)),
        ("continuous", continuous, has(&capture, |job| job.continuous.map(i64::from))),
        ("pollinginterval", interval, has(&capture, |job| job.pollinginterval)),
    ]);
    if !changed.is_empty() && memo.boosted_since.is_some() {
        let note = "The capture job is boosted to work off a backlog. Apply its new settings once that has ended.";
        planner.plan.notes.push(note.into());
    } else if !changed.is_empty() {
        let exists = capture.is_some() || makes_jobs;
        set(planner, "capture", exists, &changed, None);
        let state = if facts.is_cdc_enabled && !makes_jobs {
            states(&mut planner.connection, facts).await?.0
        } else {
            JobState::Running
        };
        // A job that someone stopped stays stopped.
        if exists && !is_azure && state != JobState::Stopped {
            let can_watch = facts.is_sysadmin || state == JobState::Running && !makes_jobs;
            let sql = if can_watch { sql!("jobs/restart") } else { sql!("jobs/restart_unseen") };
            planner.step("Restart the capture job".into(), sql, &[], None);
        }
        if facts.platform() == Platform::AmazonRds {
            planner.plan.notes.push(
                "After a Multi-AZ failover RDS makes new jobs, with the cdc_capture_* values of rdsadmin.dbo.rds_set_configuration.".into(),
            );
        }
    }
    let now = has(&cleanup, |job| job.retention);
    let changed = arguments(&[
        ("retention", retention, now),
        ("threshold", wishes.threshold, has(&cleanup, |job| job.threshold)),
    ]);
    let exists = cleanup.is_some() || makes_jobs;
    if !exists && retention.is_none() {
        // The default retention might purge a longer history.
        if !changed.is_empty() || wishes.cleanup_schedule.is_some() {
            planner.plan.problem("there is no cleanup job to take the settings", "set `retention`, and one is made");
        }
        return Ok(());
    }
    if !changed.is_empty() {
        set(planner, "cleanup", exists, &changed, retention.and_then(|wish| shorter(now, wish)));
    }
    match &wishes.cleanup_schedule {
        Some(cron) if !is_azure => schedule::plan(planner, facts, cron, cleanup.is_some()).await,
        _ => Ok(()),
    }
}

/// The settings that differ, each given as its name, the wish and what is stored.
fn arguments(settings: &[(&str, Option<i64>, Option<i64>)]) -> Vec<String> {
    let differing = settings.iter().filter(|(_, wish, stored)| wish != stored);
    differing.filter_map(|(name, wish, _)| Some(format!("{name} = {}", (*wish)?))).collect()
}

fn set(planner: &mut Planner, job: &str, exists: bool, arguments: &[String], warning: Option<String>) {
    let settings = sql::list(arguments.iter().map(|argument| format!(", @{argument}")), "");
    let (verb, sql) = if exists { ("Set", sql!("jobs/change")) } else { ("Add", sql!("jobs/add")) };
    let params = [("@job", job.into()), ("@start", (job == "capture").into())];
    let summary = format!("{verb} the {job} job: {}", arguments.join(", "));
    planner.step(summary, &fill(sql, &[("settings", &settings)]), &params[..if exists { 1 } else { 2 }], warning);
}
