//! Gathers one database's facts.

use jiff::Timestamp;
use serde::Deserialize;
use wakeline_core::{
    Error, Feed, Problem, Result,
    health::{
        Activity, CaptureTuning, Cleanup, CleanupTuning, Driver, Facts, FailoverSlot, Finding, Jobs, Log, Memo,
        Obstacle, Primary, RecordedGap, Space, Standby, StandbySlots, Tuning, Unread,
    },
};

use super::{PgWard, lag::LogTimes, survey::Node};
use crate::{lsn::Lsn, sql::quote};

#[derive(Deserialize)]
struct Row {
    memo: Memo,
    is_owner: bool,
    owner: String,
    capture: Option<CaptureTuning>,
    cleanup: Option<CleanupTuning>,
    max_retention: Option<i64>,
    is_started: bool,
    has_runner: bool,
    discontinuity: Option<String>,
    error: Option<String>,
    restart_lsn: Option<Lsn>,
    safe_wal_size: Option<i64>,
    oldest_slot: Option<String>,
    standby_slots: Vec<String>,
    rows_written: Option<u64>,
    rows_captured: Option<u64>,
    gap_at: Option<Timestamp>,
    gap_cause: Option<String>,
}

#[derive(Deserialize)]
struct Consumer {
    name: String,
    feed: Feed,
    position: Lsn,
    age_seconds: Option<f64>,
}

fn problem(what: impl Into<String>, fix: impl Into<String>) -> Problem {
    Problem { what: what.into(), fix: fix.into() }
}

pub async fn facts(ward: &mut PgWard) -> Result<Facts> {
    let mut facts = Facts { now: Timestamp::now(), ..Facts::default() };
    let mut is_set_up = true;
    if let Some(node) = &mut ward.primary {
        node.refresh().await?;
        (facts.now, is_set_up) = (node.state.now, node.state.is_set_up);
        let reached: Vec<_> = ward.standbys.iter().filter_map(|standby| standby.state.physical_slot.clone()).collect();
        facts.primary = Some(match is_set_up {
            true => primary(node, &ward.name, &ward.log_times, &reached, ward.silent).await?,
            false => disabled(node),
        });
    }
    for node in &mut ward.standbys {
        let was_standby = node.state.is_standby;
        facts.standbys.push(standby(node, is_set_up).await.unwrap_or_else(|error| Standby {
            node: node.name(),
            unready: vec![problem(error.message, "check that node")],
            ..Standby::default()
        }));
        if was_standby && !node.state.is_standby {
            return Err(Error::transient(format!("{} has just been promoted", node.name())));
        }
    }
    Ok(facts)
}

/// Capture was turned off, and all that is left to do is to drop its slots.
fn disabled(node: &Node) -> Primary {
    Primary {
        node: node.name(),
        driver: Driver::None,
        memo: Memo { applied_on: Some(node.name()), ..Memo::default() },
        failover_slot: Some(FailoverSlot { wanted: false, slot: node.state.failover_slot }),
        ..Primary::default()
    }
}

async fn primary(node: &mut Node, name: &str, times: &LogTimes, reached: &[String], silent: usize) -> Result<Primary> {
    let row: Row = node.connection.row(sql!("guard/primary"), &[]).await?;
    let consumers: Vec<Consumer> = node.connection.rows(sql!("guard/consumers"), &[]).await?;
    let obstacle = match (row.has_runner, row.error, row.discontinuity) {
        (false, ..) => Some(Obstacle::NoRunner(problem("no process is capturing this database", "wakeline run"))),
        (_, Some(error), _) => {
            Some(Obstacle::Failing(problem(format!("capture fails: {error}"), "SELECT * FROM cdc.dm_cdc_errors;")))
        }
        (.., Some(cause)) => Some(Obstacle::Failing(problem(
            cause,
            "capture starts afresh, and records a gap, once open transactions end",
        ))),
        _ => None,
    };
    let pace = row.capture.filter(|_| row.is_started && obstacle.is_none()).map(|job| job.pollinginterval as f64);
    let mut progress = times.progress(&mut node.connection, name, pace).await?;
    (progress.rows_written, progress.rows_captured) = (row.rows_written, row.rows_captured);

    let used = row.restart_lsn.zip(progress.log_end).map(|(restart, end)| Lsn(end).bytes_after(restart));
    let log = Log {
        space: used.map(|used| Space { used, room: row.safe_wal_size.map(|room| room.max(0) as u64) }),
        held_by: row.oldest_slot.map(|slot| format!("slot {slot}")),
        held_by_capture: !progress.caught_up,
        limit_drops_capture: true,
        ..Log::default()
    };
    // A host of the URL that is down for a while is no standby that cannot be reached.
    let (state, unreached) = (&node.state, row.standby_slots.iter().filter(|slot| !reached.contains(slot)).count());
    let wanted = unreached > if state.failover_slot.is_some() { 0 } else { silent };
    // Until capture has a slot, the failover slot is what it will make one from.
    let failover_slot =
        (state.major >= 17 && state.slot.is_some()).then_some(FailoverSlot { wanted, slot: state.failover_slot });
    let grant = format!("GRANT {} TO {};", row.owner, quote(&state.role));
    let unknown = Finding::unknown("errors", "this role may neither read capture's errors nor repair it").fix(grant);
    let unread = |Consumer { name, feed, position, age_seconds }| Unread {
        name,
        feed,
        position: position.position(feed),
        age_seconds,
    };
    Ok(Primary {
        node: node.name(),
        memo: row.memo,
        driver: Driver::Engine,
        jobs: Jobs {
            tuning: Tuning { capture: row.capture, cleanup: row.cleanup },
            capture_enabled: true,
            cleanup_enabled: true,
            activity: if row.is_started { Activity::Running } else { Activity::Stopped },
        },
        obstacle,
        progress,
        log,
        cleanup: Cleanup::Waits { max_retention: row.max_retention },
        consumers: consumers.into_iter().map(unread).collect(),
        gap: row.gap_at.zip(row.gap_cause).map(|(at, cause)| RecordedGap { at, cause }),
        failover_slot,
        unknown: (!row.is_owner).then_some(unknown).into_iter().collect(),
        ..Primary::default()
    })
}

async fn standby(node: &mut Node, is_wanted: bool) -> Result<Standby> {
    node.refresh().await?;
    let (name, state) = (node.name(), &node.state);
    if !state.is_standby {
        let unready = problem("it too is running as a primary", "stop it, and rewind it to follow the other");
        return Ok(Standby { node: name, unready: vec![unready], ..Standby::default() });
    }
    let needs = [
        (
            state.major >= 16,
            "before PostgreSQL 16 a standby cannot keep a slot, so a failover leaves a gap",
            "upgrade, or set on_gap = \"resync\"",
        ),
        (state.is_logical, "wal_level is not logical", "ALTER SYSTEM SET wal_level = logical; -- then restart it"),
        (
            state.gives_feedback,
            "hot_standby_feedback is off",
            "ALTER SYSTEM SET hot_standby_feedback = on; SELECT pg_reload_conf();",
        ),
        (
            state.physical_slot.is_some(),
            "it follows the primary with no physical slot",
            "make one there, and name it in primary_slot_name",
        ),
    ];
    let mut unready: Vec<_> = needs.iter().filter(|need| !need.0).map(|need| problem(need.1, need.2)).collect();
    // Making a slot waits for log from the primary.
    let can_make_one = state.is_receiving && state.is_set_up;
    let possible = is_wanted && unready.is_empty() && (state.slot.is_some() || can_make_one);
    if !state.is_receiving {
        unready.push(problem("it is not receiving log from the primary", "check primary_conninfo, and its server log"));
    }
    let stored: Option<Lsn> = match state.is_set_up {
        true => node.connection.value("SELECT wakeline.stored_position()", &[]).await?,
        false => None,
    };
    let stale_failover_slot = state.failover_slot.is_some() && !state.is_failover_slot_synced;
    let slots = StandbySlots { possible, slot: state.slot, stored: stored.map(Into::into), stale_failover_slot };
    unready.retain(|_| is_wanted);
    Ok(Standby { node: name, jobs: None, slots: Some(slots), unready })
}
