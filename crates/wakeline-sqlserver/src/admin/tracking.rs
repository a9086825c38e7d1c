//! Plans to turn Change Tracking on.

use std::time::Duration;

use serde::Deserialize;
use wakeline_core::{Result, TableSettings};

use super::{Planner, jobs};
use crate::{
    catalog::Table,
    driver::Connection,
    platform::Facts,
    sql::{fill, quote},
};

#[derive(Deserialize)]
pub struct Retention {
    pub minutes: i64,
    pub cleans: bool,
}

pub async fn retention(connection: &mut Connection) -> Result<Option<Retention>> {
    Ok(connection.rows(sql!("admin/tracking"), &[]).await?.pop())
}

pub(super) async fn plan(
    planner: &mut Planner,
    facts: &Facts,
    tables: &[(&Table, &TableSettings)],
    wish: Option<Duration>,
) -> Result<()> {
    let database = quote(&facts.database);
    let wish = wish.map(|wish| jobs::minutes(&mut planner.plan, wish));
    let hold = planner.memo().await?.tracking_hold.map(|hold| (hold.held, hold.saved));
    match (retention(&mut planner.connection).await?, wish) {
        (None, _) => {
            let retention = wish.map(|minutes| format!("CHANGE_RETENTION = {minutes} MINUTES, ")).unwrap_or_default();
            let sql = fill(sql!("admin/track_database"), &[("database", &database), ("retention", &retention)]);
            planner.step(format!("Turn Change Tracking on for database {}", facts.database), &sql, &[], None);
            if !facts.allows_snapshot {
                planner.plan.notes.push(format!(
                    "Reads of tracked tables can wait for writers. To avoid that: ALTER DATABASE {database} SET ALLOW_SNAPSHOT_ISOLATION ON."
                ));
            }
        }
        // A retention that the guard has raised goes back by itself.
        (Some(now), Some(minutes)) if now.minutes != minutes && hold != Some((now.minutes, minutes)) => {
            let sql =
                fill(sql!("admin/track_retention"), &[("database", &database), ("minutes", &minutes.to_string())]);
            let summary = format!("Keep tracked changes for {minutes} minutes");
            planner.step(summary, &sql, &[], jobs::shorter(Some(now.minutes), minutes));
        }
        (Some(Retention { cleans: false, .. }), _) => {
            planner.plan.notes.push("AUTO_CLEANUP is off, so tracked changes are never removed.".into());
        }
        _ => {}
    }
    for (table, wishes) in tables {
        let (name, columns) = (&table.name, wishes.track_columns_updated);
        match table.tracking {
            Some(now) if columns.is_some_and(|wish| wish != now.tracks_columns) => planner.plan.notes.push(format!(
                "track_columns_updated cannot change while {name} is tracked. Disable the table first, which loses its history."
            )),
            Some(_) => {}
            None if table.key(None).is_none() => {
                planner.plan.problem(format!("{name} has no primary key, which tracking needs"), "add one, or capture the table");
            }
            None => {
                let columns = if columns == Some(true) { "ON" } else { "OFF" };
                let sql = fill(sql!("admin/track_table"), &[("table", &table.quoted()), ("columns", columns)]);
                planner.step(format!("Track {name}"), &sql, &[], None);
            }
        }
    }
    Ok(())
}
