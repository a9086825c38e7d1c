//! Plans to bring capture in line with tables whose columns changed.
//!
//! Invariant: an instance is dropped only once every registered consumer has read what only it holds.
//! A second instance overlaps the first, and readers cross at its start. DDL that allows no overlap runs
//! with writers locked out, after capture and the consumers have caught up.

use serde::de::IgnoredAny;
use wakeline_core::{Error, Evolve, Feed, Plan, Position, Result};

use super::{
    Planner,
    disable::PATIENCE,
    instance::{self, Blueprint},
    prerequisites,
};
use crate::{
    catalog::{Catalog, Instance, Pattern, Scope, Table},
    driver::{Failure, Param},
    platform::Platform,
    read::capture::fence,
    sql::{self, fill, literal},
    store,
};

pub(super) async fn plan(mut planner: Planner, request: &Evolve) -> Result<Plan> {
    let mut catalog = load(&mut planner, request).await?;
    // Only the DDL history tells what was added to someone else's instance, and capture writes it late.
    let is_unsure = |table: &Table| {
        table.current().is_some_and(|instance| {
            instance.record.as_ref().is_none_or(|record| record.last_column_id.is_none())
                && !table.drift(instance).left_out.is_empty()
        })
    };
    if !request.unattended && catalog.tables.iter().any(is_unsure) {
        if let Err(error) = fence::wait(&mut planner.connection, PATIENCE).await {
            planner.plan.notes.push(format!("Recent DDL may be missed, since {}.", error.message));
        }
        catalog = load(&mut planner, request).await?;
    }
    let catalog = &catalog;
    let tables = match &request.table {
        Some(name) => vec![catalog.named(name)?],
        None if request.ddl.is_some() => return Err(Error::usage("--ddl needs the table that it alters")),
        None => catalog.tables.iter().filter(|table| table.has(Feed::Capture)).collect(),
    };
    let mut blueprints = Vec::new();
    for table in tables {
        let Some(current) = table.current() else {
            match table.has(Feed::Track) && request.ddl.is_none() {
                true => planner
                    .plan
                    .notes
                    .push(format!("{} is tracked, and tracking follows its columns by itself.", table.name)),
                false => planner.plan.problem(format!("{} is not captured", table.name), "run any DDL on it directly"),
            }
            continue;
        };
        if request.unattended && !current.is_own() {
            continue;
        }
        let drift = table.drift(current);
        // A dropped column loses nothing, so it alone is not worth the last free instance.
        let has_drifted = !drift.added.is_empty() || !request.unattended && !drift.dropped.is_empty();
        let needs_room = has_drifted || request.ddl.is_some();
        let has_room = make_room(&mut planner, catalog, table, request, needs_room).await?;
        for (now, _) in drift.retyped {
            planner.plan.notes.push(format!(
                "Capture has yet to convert column {} of {}. If old changes do not fit the new type it stops, which `wakeline doctor` shows.",
                now.name, table.name
            ));
        }
        match &request.ddl {
            Some(ddl) => alter(&mut planner, catalog, table, current, ddl).await?,
            None if has_drifted && has_room => {
                let mut blueprint = Blueprint::successor(table, current);
                blueprint.is_third = false;
                blueprint.claim_name(&mut planner.plan, catalog, &blueprints);
                blueprints.push(blueprint);
            }
            None => {}
        }
    }
    if !blueprints.is_empty() {
        let steps = planner.plan.steps.len();
        prerequisites::capture(&mut planner, &catalog.facts, &blueprints).await?;
        if request.unattended {
            for step in planner.plan.steps.split_off(steps) {
                planner.plan.problem(
                    format!("a new capture instance needs consent: {}", step.warning.unwrap_or_default()),
                    "run `wakeline evolve`",
                );
            }
        }
        planner.install_store(catalog);
        blueprints.iter().for_each(|blueprint| blueprint.enable(&mut planner));
    }
    Ok(planner.finish(catalog))
}

async fn load(planner: &mut Planner, request: &Evolve) -> Result<Catalog> {
    let mut catalog = Catalog::load(&mut planner.connection, Scope::All).await?;
    let only = request.table.as_deref().map(|name| catalog.named(name).map(|table| table.object_id)).transpose()?;
    let is_wanted = |table: &Table| table.has(Feed::Capture) && only.is_none_or(|only| only == table.object_id);
    catalog.describe(&mut planner.connection, is_wanted).await?;
    Ok(catalog)
}

/// Drops the superseded instance if asked to. Returns whether the table is left with one. If it is not,
/// and that matters, says what is in the way.
async fn make_room(
    planner: &mut Planner,
    catalog: &Catalog,
    table: &Table,
    request: &Evolve,
    is_needed: bool,
) -> Result<bool> {
    let [old, new] = &table.instances[..] else { return Ok(true) };
    let spare = if table.current().is_some_and(|current| current.object_id == old.object_id) { new } else { old };
    let consumers = planner.consumers(catalog, Feed::Capture, table).await?;
    let start = new.start_lsn.map(Position::from);
    let behind = consumers.iter().filter(|consumer| start.is_none_or(|start| consumer.position < start));
    let behind = sql::list(behind.map(|consumer| &consumer.name), ", ");
    let command = format!("`wakeline evolve {} --drop-old`", Pattern::of(&table.name));
    let (what, fix) = match instance::foreign(table, spare) {
        Some(reason) => reason,
        None if !behind.is_empty() => (
            format!("capture instance {} is still read by {behind}", old.name),
            format!("let that catch up, then run {command}"),
        ),
        // A setting that asks for this is consent enough.
        None if request.drop_old && (old.is_own() || !request.unattended) => {
            let warning =
                format!("The changes that only {} holds are deleted, and whatever reads it by name fails.", old.name);
            instance::drop(planner, table, old, Some(warning).filter(|_| !request.unattended));
            return Ok(true);
        }
        None => (format!("the superseded capture instance {} is still there", old.name), format!("run {command}")),
    };
    if is_needed {
        planner
            .plan
            .problem(format!("{} needs a new capture instance, and SQL Server allows two: {what}", table.name), fix);
    } else if request.drop_old && !request.unattended && (request.table.is_some() || new.replaces(old)) {
        planner.plan.problem(what, fix);
    }
    Ok(false)
}

async fn alter(planner: &mut Planner, catalog: &Catalog, table: &Table, instance: &Instance, ddl: &str) -> Result<()> {
    let batches = sql::batches(ddl);
    if batches.is_empty() {
        return Err(Error::usage("the DDL file is empty"));
    }
    if let Some((what, fix)) = instance::foreign(table, instance) {
        planner.plan.problem(what, fix);
    }
    let stuck = match catalog.facts.platform() {
        Platform::SqlServer => {
            Failure::optional(planner.connection.rows::<IgnoredAny>(sql!("admin/replicas"), &[]).await)?
        }
        _ => None,
    };
    if stuck.as_ref().is_some_and(|rows| !rows.is_empty()) {
        planner
            .plan
            .problem("capture cannot catch up while a replica is not synchronizing", "resume or remove the replica");
    }
    let readers = planner.consumers(catalog, Feed::Capture, table).await?;
    let all = if catalog.has_store { store::consumers(&mut planner.connection).await? } else { Vec::new() };
    let bystanders = all.iter().filter(|(it, _)| readers.iter().all(|reader| reader.name != it.name));
    let bystanders = sql::list(bystanders.map(|(it, _)| format!("AND name <> {}", literal(&it.name))), " ");

    // Under its old name, so that other readers' SQL goes on working.
    let mut blueprint = Blueprint::successor(table, instance);
    blueprint.name.clone_from(&instance.name);
    let left_out = table.drift(instance).left_out.into_iter().map(|column| column.column_id.to_string());
    let last_kept = blueprint.columns.last().map(|column| column.column_id).filter(|_| blueprint.is_fixed);
    let mut params = blueprint.params();
    params.extend([
        ("@object_id", table.object_id.into()),
        ("@is_fixed", blueprint.is_fixed.into()),
        ("@last_kept", last_kept.unwrap_or(i32::MAX).into()),
        ("@last_column_id", i32::MAX.into()),
        ("@failed", Param::Int(None)),
    ]);
    let names: Vec<_> = (1..=batches.len()).map(|number| format!("@ddl{number}")).collect();
    params.extend(names.iter().zip(batches).map(|(name, batch)| (name.as_str(), batch.into())));
    let sql = fill(
        sql!("admin/alter_drained"),
        &[
            ("table", &table.quoted()),
            ("changes", &instance.change_table()),
            ("replicas", stuck.map_or("", |_| sql!("admin/await_replicas").trim_end())),
            ("bystanders", &bystanders),
            ("left_out", &sql::list(["0".to_owned()].into_iter().chain(left_out), ", ")),
            ("disable", sql!("admin/disable_table").trim_end()),
            ("ddl", &sql::list(names.iter().map(|name| fill(sql!("admin/run"), &[("batch", name)])), "")),
            ("enable", sql!("admin/enable_table").trim_end()),
        ],
    );
    let warning = format!(
        "Nothing can use {} until capture and its consumers have caught up, for a minute at most. Its change table then starts afresh, and its pipelines take a new snapshot.",
        table.name
    );
    planner.plan.step(
        format!("Drain {}, alter it and capture it again", table.name),
        sql::script(&sql, &params),
        Some(warning),
    );
    Ok(())
}
