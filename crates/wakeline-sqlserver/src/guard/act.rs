//! Turns each action into T-SQL, to run or to show.

use std::time::Duration;

use tokio::time::sleep;
use wakeline_core::{
    Error, Result,
    health::{Action, Activity, CaptureTuning, CleanupTuning},
};

use super::{SqlWard, jobs, memo};
use crate::{
    driver::{Connection, Failure, Param},
    sql::{self, quote},
};

type Statement = (&'static str, Vec<(&'static str, Param)>);

/// Agent's answer when a job is already as it was asked to be, and when Agent itself is down.
const AGENT_REFUSED: u32 = 22022;
const LOG_READER_BUSY: u32 = 22903;
const FILE_NOT_EMPTY: u32 = 5042;
/// Agent acts a moment after it is asked. A stop can also have a large scan to roll back.
const AGENT_POLLS: u32 = 600;
const AGENT_POLL: Duration = Duration::from_millis(100);

pub fn capture_params(tuning: Option<CaptureTuning>) -> Vec<(&'static str, Param)> {
    vec![
        ("@maxtrans", tuning.map(|it| it.maxtrans).into()),
        ("@maxscans", tuning.map(|it| it.maxscans).into()),
        ("@continuous", tuning.map(|it| it.continuous).into()),
        ("@pollinginterval", tuning.map(|it| it.pollinginterval).into()),
    ]
}

pub fn cleanup_params(tuning: Option<CleanupTuning>) -> Vec<(&'static str, Param)> {
    vec![("@retention", tuning.map(|it| it.retention).into()), ("@threshold", tuning.map(|it| it.threshold).into())]
}

fn statement(ward: &SqlWard, action: &Action) -> Option<Statement> {
    let megabytes = |bytes: &u64| Param::from(bytes.div_ceil(1 << 20) as i64);
    let scheduler = |state: &str| (sql!("guard/act/scheduler"), vec![("@state", state.into())]);
    Some(match action {
        Action::CreateCapture(None) => (sql!("guard/act/create_default_capture"), vec![]),
        Action::CreateCapture(tuning) => (sql!("guard/act/create_capture"), capture_params(*tuning)),
        Action::CreateCleanup(tuning) => (sql!("guard/act/create_cleanup"), cleanup_params(Some(*tuning))),
        Action::TuneCapture(tuning) => (sql!("guard/act/tune_capture"), capture_params(Some(*tuning))),
        Action::TuneCleanup(tuning) => (sql!("guard/act/tune_cleanup"), cleanup_params(Some(*tuning))),
        Action::EnableCapture => (sql!("guard/act/enable"), vec![("@job", "capture".into())]),
        Action::EnableCleanup => (sql!("guard/act/enable"), vec![("@job", "cleanup".into())]),
        Action::StartCapture if ward.is_azure_database() => scheduler("resume"),
        Action::StopCapture if ward.is_azure_database() => scheduler("pause"),
        Action::StartCapture => (sql!("guard/act/start"), vec![]),
        Action::StopCapture => (sql!("guard/act/stop"), vec![]),
        Action::Scan(tuning) => (sql!("guard/act/scan"), capture_params(Some(*tuning))),
        Action::Quiet => (sql!("guard/act/quiet"), vec![("@database", ward.name.as_str().into())]),
        Action::SetTrackingRetention(minutes) => {
            (sql!("guard/act/tracking_retention"), vec![("@minutes", (*minutes).into())])
        }
        Action::AddSpillFile { path, size, growth } => (
            sql!("guard/act/add_spill"),
            vec![("@path", path.as_str().into()), ("@size_mb", megabytes(size)), ("@growth_mb", megabytes(growth))],
        ),
        Action::FreeLog(path) => (sql!("guard/act/free_log"), vec![("@path", path.clone().into())]),
        Action::ShrinkLog(bytes) => (sql!("guard/act/shrink_log"), vec![("@megabytes", megabytes(bytes))]),
        Action::RemoveSpillFile => (sql!("guard/act/remove_spill"), vec![]),
        Action::DropConsumer(name) => (sql!("guard/act/drop_consumer"), vec![("@name", name.as_str().into())]),
        _ => return None,
    })
}

pub fn script(ward: &SqlWard, action: &Action) -> String {
    let Some((text, params)) = statement(ward, action) else { return String::new() };
    match *action == Action::Quiet || ward.is_azure_database() {
        true => sql::script(text, &params),
        false => format!("USE {};\n{}", quote(&ward.name), sql::script(text, &params)),
    }
}

pub async fn perform(ward: &mut SqlWard, node: &str, action: &Action) -> Result<()> {
    if let Action::Remember(memo) = action {
        return memo::write(ward, memo).await;
    }
    let unknown = || Error::failed(format!("{} does not apply to SQL Server", action.name()));
    let statement = statement(ward, action).ok_or_else(unknown)?;
    if let Some(secondary) = ward.secondaries.iter().find(|secondary| secondary.name == node) {
        let connection = &mut *secondary.connection.lock().await;
        return switch(connection, &statement, &ward.name, Activity::Stopped).await;
    }
    let (name, has_agent) = (ward.name.clone(), !ward.is_azure_database());
    let connection = ward.connection().await?;
    match action {
        Action::StartCapture if has_agent => switch(connection, &statement, &name, Activity::Running).await,
        Action::StopCapture if has_agent => switch(connection, &statement, &name, Activity::Stopped).await,
        Action::CreateCapture(_) | Action::CreateCleanup(_) if has_agent => {
            let job = if matches!(action, Action::CreateCapture(_)) { "capture" } else { "cleanup" };
            Failure::optional(connection.query(sql!("guard/act/forget_job"), &[("@job", job.into())]).await)?;
            Ok(run(connection, &statement).await?)
        }
        Action::Scan(_) => {
            let scanned = run(connection, &statement).await;
            Failure::optional(connection.query(sql!("guard/act/flush"), &[]).await)?;
            match scanned {
                // The scheduler is at work, which is as good.
                Err(failure) if failure.is(&[LOG_READER_BUSY]) => {
                    sleep(AGENT_POLL * 10).await;
                    Ok(())
                }
                scanned => Ok(scanned?),
            }
        }
        _ => run(connection, &statement).await.map_err(|failure| match failure.is(&[FILE_NOT_EMPTY]) {
            true => Error::transient("the temporary file still holds active log"),
            false => failure.error,
        }),
    }
}

/// With no time limit, since a backup or a new file takes as long as it takes.
async fn run(connection: &mut Connection, (text, params): &Statement) -> Result<(), Failure> {
    connection.start(text, params).await?;
    connection.rest().await.map(drop)
}

/// Asks Agent to start or stop the capture job, and waits until it has.
async fn switch(connection: &mut Connection, statement: &Statement, database: &str, wanted: Activity) -> Result<()> {
    let refusal = match run(connection, statement).await {
        Err(failure) if failure.is(&[AGENT_REFUSED]) => Some(failure.error),
        result => result.map(|()| None)?,
    };
    // A job that starts and fails at once is never seen running. The next look reports that.
    let polls = if wanted == Activity::Running || refusal.is_some() { AGENT_POLLS / 30 } else { AGENT_POLLS };
    for _ in 0..polls {
        match Failure::optional(jobs::from_agent(connection, database).await)? {
            Some(found) if found.jobs.activity != wanted => sleep(AGENT_POLL).await,
            _ => return Ok(()),
        }
    }
    let slow = (wanted == Activity::Stopped).then(|| Error::transient("the capture job has not stopped yet"));
    refusal.or(slow).map_or(Ok(()), Err)
}
