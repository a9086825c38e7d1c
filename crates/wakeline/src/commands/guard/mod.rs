//! The guard's commands, and how a project's sections become what the guard watches.

pub mod catch_up;
pub mod doctor;
pub mod journal;
pub mod manual;
pub mod watchdog;

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use serde_json::json;
use wakeline_core::{
    Error, Result, Server,
    health::{Finding, Severity},
};
use wakeline_guard::{Guard, Preview, Watched};
use wakeline_relay::{Pipeline, PipelineState};

use crate::{
    project::{Options, Project},
    terminal::{self, escape, escape_except, list},
};

/// How long a checkpoint store may hold up a tick.
const STORE_PATIENCE: Duration = Duration::from_secs(10);

/// Each `[source]` and `[server]`, with its engine.
fn entries(project: &Project) -> Vec<(Watched, Arc<dyn Server>)> {
    let is_part_of_a_server = |server| project.servers.iter().any(|whole| Arc::ptr_eq(&whole.server, server));
    let sources = project.sources.iter().filter(|source| !is_part_of_a_server(&source.server)).filter_map(|source| {
        let watched = Watched {
            databases: Some(vec![source.database.name().to_owned()]),
            evolve: project.config.source.contains_key(&source.name).then(|| source.database.clone()),
            ..Watched::all(&source.name, source.server.guarded()?)
        };
        Some((watched, source.server.clone()))
    });
    let servers = project.servers.iter().filter_map(|whole| {
        let (databases, exclude) = (whole.databases.clone(), whole.exclude.clone());
        Some((
            Watched { databases, exclude, ..Watched::all(&whole.name, whole.server.guarded()?) },
            whole.server.clone(),
        ))
    });
    sources.chain(servers).collect()
}

pub fn watched(project: &Project) -> Vec<Watched> {
    entries(project).into_iter().map(|(watched, _)| watched).collect()
}

pub fn alert_on_pipelines(guard: &mut Guard, project: &Project) {
    for source in &project.sources {
        for pipeline in source.pipelines.clone() {
            guard.also_alert_on(&source.name, move || problems(pipeline.clone()));
        }
    }
}

pub async fn has_gap(project: &Project) -> bool {
    let pipelines = project.sources.iter().flat_map(|source| source.pipelines.clone());
    join_all(pipelines.map(problems)).await.iter().flatten().any(|finding| finding.severity == Severity::Critical)
}

async fn problems(pipeline: Pipeline) -> Vec<Finding> {
    let finding = match tokio::time::timeout(STORE_PATIENCE, pipeline.status()).await {
        Ok(Ok(status)) => status.problem.map(|problem| match status.state {
            PipelineState::Gap => Finding::critical("pipeline", problem),
            _ => Finding::warning("pipeline", problem),
        }),
        Ok(Err(error)) => Some(Finding::warning("pipeline", error.to_string())),
        Err(_) => Some(Finding::warning("pipeline", "its checkpoint store does not answer")),
    };
    finding.into_iter().map(|finding| finding.about(pipeline.name())).collect()
}

/// For a command that changes one database.
fn only_entry(project: &Project) -> Result<(Watched, Arc<dyn Server>)> {
    let mut entries = entries(project);
    let names = list(entries.iter().map(|(watched, _)| &watched.name));
    entries.pop().filter(|_| entries.is_empty()).ok_or_else(|| {
        Error::usage(format!("this command needs one database, and there are several sections: {names}"))
            .with_fix("pick one with --source NAME")
    })
}

/// What `--dry-run` prints: a script for psql or SSMS.
fn print_preview(steps: &Preview, options: &Options) -> Result<()> {
    if options.json {
        let steps: Vec<_> = steps.iter().map(|(summary, sql)| json!({"summary": summary, "sql": sql})).collect();
        return terminal::print_json(&json!({"done": false, "steps": steps}));
    } else if steps.is_empty() {
        return terminal::print("-- nothing to do");
    }
    steps.iter().try_for_each(|(summary, sql)| {
        let sql = if sql.is_empty() { "-- (noted in wakeline.guard)" } else { sql.trim_end() };
        terminal::print(format!("-- {}\n{}\n", escape(summary), escape_except(sql, &['\n', '\t'])))
    })
}

fn print_done(database: &str, what: &str, options: &Options) -> Result<()> {
    match options.json {
        true => terminal::print_json(&json!({"done": true, "database": database, "what": what})),
        false => terminal::print(terminal::paragraph(&format!("{}:", escape(database)), what)),
    }
}
