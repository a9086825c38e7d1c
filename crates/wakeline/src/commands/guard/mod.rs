//! The guard's commands, and how a project's sections become what the guard watches.

pub mod catch_up;
pub mod doctor;
pub mod journal;
pub mod manual;
pub mod watchdog;

use std::sync::Arc;

use serde_json::json;
use wakeline_core::{Error, Result, Server};
use wakeline_guard::{Preview, Watched};

use crate::{
    project::{Options, Project},
    terminal::{self, escape, escape_except, list},
};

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
