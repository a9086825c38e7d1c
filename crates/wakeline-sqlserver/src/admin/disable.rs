//! Plans to turn feeds off, sparing what is someone else's and what a consumer has yet to read.

use std::time::Duration;

use serde::de::IgnoredAny;
use wakeline_core::{Feed, Plan, Position, Result};

use super::{Planner, instance, switch_database};
use crate::{
    catalog::{Catalog, Scope, Table},
    lsn::Lsn,
    read::capture::fence,
    sql::{fill, quote},
};

pub(super) const PATIENCE: Duration = Duration::from_secs(15);

pub(super) async fn plan(mut planner: Planner, name: Option<&str>, force: bool) -> Result<Plan> {
    let catalog = &Catalog::load(&mut planner.connection, Scope::All).await?;
    let tables = match name {
        Some(name) => vec![catalog.named(name)?],
        None => catalog.tables.iter().collect(),
    };
    let (mut spared, mut is_fenced) = (Vec::new(), false);
    for table in tables {
        let warning =
            || Some(format!("The history of {} is deleted, and its pipelines need a new snapshot.", table.name));
        let mut feeds = Vec::new();
        for instance in &table.instances {
            match instance::foreign(table, instance) {
                Some(reason) => spared.push(reason),
                None => {
                    instance::drop(&mut planner, table, instance, warning());
                    feeds = vec![Feed::Capture];
                }
            }
        }
        if table.has(Feed::Track) {
            let sql = fill(sql!("admin/untrack_table"), &[("table", &table.quoted())]);
            planner.step(format!("Stop tracking {}", table.name), &sql, &[], warning());
            feeds.push(Feed::Track);
        }
        for feed in feeds.into_iter().filter(|_| !force) {
            let consumers = planner.consumers(catalog, feed, table).await?;
            // Changes that are still in the log are unread too.
            if feed == Feed::Capture
                && !consumers.is_empty()
                && !std::mem::replace(&mut is_fenced, true)
                && let Err(error) = fence::wait(&mut planner.connection, PATIENCE).await
            {
                planner.plan.problem(
                    format!("there may be unread changes, since {}", error.message),
                    "start capture, or pass --force",
                );
            }
            for consumer in consumers {
                if has_unread(&mut planner, table, consumer.position).await? {
                    planner.plan.problem(
                        format!("consumer {} has unread changes of {}", consumer.name, table.name),
                        "let it catch up, or pass --force to discard them",
                    );
                }
            }
        }
    }
    if name.is_none() {
        let facts = &catalog.facts;
        let mut ended = Vec::new();
        if facts.is_cdc_enabled && spared.is_empty() && catalog.hidden.is_empty() {
            switch_database(&mut planner, catalog, false, None);
            ended.push(Feed::Capture);
        }
        if facts.is_tracking_enabled {
            let sql = fill(sql!("admin/untrack_database"), &[("database", &quote(&facts.database))]);
            planner.step(format!("Turn Change Tracking off for database {}", facts.database), &sql, &[], None);
            ended.push(Feed::Track);
        }
        for feed in ended.into_iter().map(Feed::as_str).filter(|_| catalog.has_store) {
            planner.step(
                format!("Forget the consumers of {feed}"),
                sql!("store/forget_consumers"),
                &[("@feed", feed.into())],
                None,
            );
        }
    }
    for (what, fix) in spared {
        match planner.plan.steps.is_empty() {
            true => planner.plan.problem(what, fix),
            false => planner.plan.notes.push(format!("The {what}, and stays. To be rid of it, {fix}.")),
        }
    }
    Ok(planner.finish(catalog))
}

pub(super) async fn has_unread(planner: &mut Planner, table: &Table, position: Position) -> Result<bool> {
    let queries = match position {
        Position::Version(version) => {
            vec![(fill(sql!("admin/unread_tracked"), &[("table", &table.quoted())]), ("@version", version.into()))]
        }
        lsn => {
            let lsn = Lsn::try_from(lsn)?;
            let changes = table.instances.iter().map(|instance| instance.change_table());
            changes
                .map(|changes| (fill(sql!("admin/unread_captured"), &[("changes", &changes)]), ("@lsn", lsn.into())))
                .collect()
        }
    };
    for (sql, param) in queries {
        if !planner.connection.rows::<IgnoredAny>(&sql, &[param]).await?.is_empty() {
            return Ok(true);
        }
    }
    Ok(false)
}
