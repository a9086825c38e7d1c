//! Turns each action into SQL, to run or to show.

use std::time::Duration;

use tokio::time::{sleep, timeout};
use wakeline_core::{
    Error, Position, Result,
    health::{Action, CaptureTuning, CleanupTuning},
};

use super::{PgWard, survey::Node};
use crate::{
    connection::{Connection, Purpose, Settings},
    lsn::Lsn,
    sql::{literal, quote},
};

const POLL: Duration = Duration::from_millis(50);

pub fn script(action: &Action) -> Option<String> {
    let capture = |verb: &str, CaptureTuning { maxtrans, maxscans, continuous, pollinginterval }| {
        let settings = format!("maxtrans => {maxtrans}, maxscans => {maxscans}, continuous => {continuous}");
        format!("CALL cdc.{verb}, {settings}, pollinginterval => {pollinginterval});")
    };
    let cleanup = |verb: &str, CleanupTuning { retention, threshold }| {
        format!("CALL cdc.{verb}, retention => {retention}, threshold => {threshold});")
    };
    Some(match *action {
        Action::CreateCapture(None) => "CALL cdc.sp_cdc_add_job('capture', start_job => false);".to_owned(),
        Action::CreateCapture(Some(tuning)) => capture("sp_cdc_add_job('capture', start_job => false", tuning),
        Action::CreateCleanup(tuning) => cleanup("sp_cdc_add_job('cleanup', start_job => false", tuning),
        Action::TuneCapture(tuning) => capture("sp_cdc_change_job('capture'", tuning),
        Action::TuneCleanup(tuning) => cleanup("sp_cdc_change_job('cleanup'", tuning),
        Action::SetMaxRetention(minutes) => {
            format!("CALL cdc.sp_cdc_change_job('cleanup', max_retention => {minutes});")
        }
        Action::StartCapture => "CALL cdc.sp_cdc_start_job('capture');".to_owned(),
        Action::StopCapture => "CALL cdc.sp_cdc_stop_job('capture');".to_owned(),
        Action::DropConsumer(ref name) => format!("CALL cdc.drop_consumer({});", literal(name)),
        Action::StoreBeyond(_) => "CALL cdc.wait_for_capture('3s');".to_owned(),
        Action::CreateSlot => sql!("guard/create_slot").to_owned(),
        Action::AdvanceSlot => sql!("guard/advance_slot").to_owned(),
        Action::DropSlot => sql!("guard/drop_slot").to_owned(),
        Action::CreateFailoverSlot => sql!("guard/create_failover_slot").to_owned(),
        Action::AdvanceFailoverSlot => sql!("guard/advance_failover_slot").to_owned(),
        Action::DropFailoverSlot => sql!("guard/drop_failover_slot").to_owned(),
        _ => return None,
    })
}

pub async fn perform(ward: &mut PgWard, node: &str, action: &Action) -> Result<()> {
    if let Action::Remember(memo) = action {
        return Ok(ward.primary()?.connection.execute("UPDATE wakeline.guard SET memo = $1", params![memo]).await?);
    }
    let sql = script(action).ok_or_else(|| Error::failed(format!("{} does not apply to PostgreSQL", action.name())))?;
    match (ward.standbys.iter_mut().find(|standby| standby.name() == node), action, &mut ward.primary) {
        (Some(standby), Action::CreateSlot, Some(primary)) => tokio::select! {
            made = create_slot(&ward.settings, &ward.name, standby) => made,
            never = log_snapshots(&mut primary.connection) => match never {},
        },
        (Some(standby), ..) => Ok(standby.connection.script(&sql).await?),
        (None, Action::StoreBeyond(position), _) => {
            // Should capture be slow to pass the marker, the standby stays unready, and that is reported.
            ward.primary()?
                .connection
                .script(&sql)
                .await
                .or_else(|it| if it.is("55000") { Ok(()) } else { Err(it) })?;
            await_replay(ward, *position).await
        }
        (None, Action::StopCapture, _) => {
            let connection = &mut ward.primary()?.connection;
            connection.script(&sql).await?;
            await_stop(connection).await
        }
        (None, ..) => Ok(ward.primary()?.connection.script(&sql).await?),
    }
}

/// Through the replication protocol, which holds no snapshot. The SQL function does, and when replay
/// conflicts with that, each waits for the other and the standby stands still.
async fn create_slot(settings: &Settings, database: &str, standby: &mut Node) -> Result<()> {
    let slot: String = standby.connection.value("SELECT wakeline.slot_name()", &[]).await?;
    let mut connection = Connection::open(settings, &standby.host, database, Purpose::Replication).await?;
    let command = format!("CREATE_REPLICATION_SLOT {} LOGICAL pgoutput (SNAPSHOT 'nothing')", quote(&slot));
    let grant = format!("GRANT EXECUTE ON FUNCTION pg_log_standby_snapshot() TO {}", quote(&standby.state.role));
    let slow =
        |_| Error::transient(format!("the slot waited too long, for an open transaction or for want of {grant}"));
    Ok(timeout(Duration::from_secs(20), connection.script(&command)).await.map_err(slow)??)
}

/// A new slot on a standby waits for the primary to log its running transactions. Unasked, that takes
/// up to 15 seconds, and on an idle server for ever.
async fn log_snapshots(primary: &mut Connection) -> std::convert::Infallible {
    loop {
        sleep(POLL * 2).await;
        // The commit flushes the record. A role that may not ask for one still ends the server's idleness.
        if primary.script("SELECT pg_log_standby_snapshot(), pg_current_xact_id()").await.is_err() {
            _ = primary.script("SELECT pg_current_xact_id()").await;
            sleep(POLL * 20).await;
        }
    }
}

/// Gives the standbys a second to replay what capture has just stored.
async fn await_replay(ward: &mut PgWard, position: Position) -> Result<()> {
    let position = Lsn::try_from(position)?;
    for standby in &mut ward.standbys {
        for _ in 0..20 {
            match standby.connection.value("SELECT wakeline.stored_position() >= $1", params![position]).await {
                Ok(false) => sleep(POLL).await,
                _ => break,
            }
        }
    }
    Ok(())
}

/// The process that captures looks at its job once a second.
async fn await_stop(connection: &mut Connection) -> Result<()> {
    for _ in 0..200 {
        if !connection.value::<bool>(sql!("guard/is_capturing"), &[]).await? {
            return Ok(());
        }
        sleep(POLL).await;
    }
    Err(Error::transient("capture has not stopped yet"))
}
