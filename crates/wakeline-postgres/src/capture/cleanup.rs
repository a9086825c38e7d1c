//! The cleanup job. What may go is decided in `sql/schema/cleanup.sql`.

use std::{convert::Infallible, sync::Arc, time::Duration};

use croner::Cron;
use jiff::{Timestamp, tz::TimeZone};
use serde::Deserialize;
use wakeline_core::{Error, Result};

use crate::{connection::Pool, lsn::Lsn};

const AFTER_FAILURE: Duration = Duration::from_secs(30);

#[derive(Deserialize)]
struct Job {
    started: bool,
    schedule: String,
    threshold: i64,
    last_run: Timestamp,
    now: Timestamp,
}

#[derive(Deserialize)]
struct Expired {
    target: String,
    lsn_column: String,
    high: Lsn,
}

/// Reads five cron fields, which count in UTC.
pub fn parse_schedule(schedule: &str) -> Result<Cron> {
    let invalid = |why: String| {
        Error::usage(format!("cleanup schedule {schedule:?} is not valid: {why}"))
            .with_fix("give five cron fields, such as \"0 2 * * *\"")
    };
    if schedule.split_whitespace().count() != 5 {
        return Err(invalid("it does not have five fields".into()));
    }
    schedule.parse().map_err(|error: croner::errors::CronError| invalid(error.to_string()))
}

/// A failing cleanup is reported and tried again. It never stops capture.
pub async fn keep_running(pool: &Arc<Pool>) -> Infallible {
    loop {
        let mut pause = super::TICK;
        if let Err(error) = run_if_due(pool).await
            && !error.is_transient()
        {
            let error = error.context("cleanup failed");
            tracing::warn!(database = pool.database, "{error}");
            if let Ok(mut connection) = pool.get().await {
                _ = connection.execute("SELECT wakeline.log_error($1)", params![error.message]).await;
            }
            pause = AFTER_FAILURE;
        }
        tokio::time::sleep(pause).await;
    }
}

async fn run_if_due(pool: &Arc<Pool>) -> Result<()> {
    let mut connection = pool.get().await?;
    let Some(job) = connection.rows::<Job>(sql!("capture/cleanup_job"), &[]).await?.pop() else { return Ok(()) };
    let next =
        parse_schedule(&job.schedule)?.find_next_occurrence(&job.last_run.to_zoned_datetime(TimeZone::UTC), false);
    if !job.started && !next.is_ok_and(|next| next.timestamp() <= job.now) {
        return Ok(());
    }
    for Expired { target, lsn_column, high } in connection.rows("SELECT * FROM wakeline.begin_cleanup()", &[]).await? {
        let mut low = Some(Lsn(0));
        while low.is_some() {
            let parameters = params![target, lsn_column, low, high, job.threshold];
            low = connection
                .value(sql!("capture/delete_some"), parameters)
                .await
                .map_err(|failure| failure.or_outdated())?;
        }
    }
    let sql = "UPDATE wakeline.jobs SET started = false, last_run = $1 WHERE job_type = 'cleanup'";
    Ok(connection.execute(sql, params![job.now]).await?)
}
