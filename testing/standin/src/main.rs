//! Starts a stand-in, prints its URLs and serves until it is stopped.

use std::error::Error;
use std::process::ExitCode;

use wakeline_standin::{Edition, Node, Platform, StandIn};

const USAGE: &str = "\
Usage: wakeline-standin [OPTION VALUE]...

  --nodes N          how many servers (default 1)
  --port N           the first server's port (default: any free one)
  --group NAME       put the database `app` in an Availability Group of all servers
  --platform NAME    sql-server, azure, managed-instance or rds
  --edition NAME     developer, standard or express
  --version YEAR     2016 to 2025 (default 2022)
  --time-zone NAME   such as America/New_York (default UTC)
  --switch NAME=0|1  see `SELECT * FROM standin.switches`
  --script FILE      T-SQL to run in `app` before the URLs are printed";

fn start() -> Result<StandIn, Box<dyn Error>> {
    let (mut builder, mut group, mut scripts) = (StandIn::builder(), None, Vec::new());
    let mut arguments = std::env::args().skip(1);
    while let Some(option) = arguments.next() {
        let value = arguments.next().ok_or(USAGE)?;
        match (option.as_str(), value.as_str()) {
            ("--nodes", _) => builder = builder.nodes(value.parse()?),
            ("--port", _) => builder = builder.port(value.parse()?),
            ("--group", _) => group = Some(value),
            ("--platform", "sql-server") => builder = builder.platform(Platform::SqlServer),
            ("--platform", "azure") => builder = builder.platform(Platform::AzureSqlDatabase),
            ("--platform", "managed-instance") => builder = builder.platform(Platform::ManagedInstance),
            ("--platform", "rds") => builder = builder.platform(Platform::Rds),
            ("--edition", "developer") => builder = builder.edition(Edition::Developer),
            ("--edition", "standard") => builder = builder.edition(Edition::Standard),
            ("--edition", "express") => builder = builder.edition(Edition::Express),
            ("--version", "2016" | "2017" | "2019" | "2022" | "2025") => builder = builder.version(value.parse()?),
            ("--time-zone", zone) => builder = builder.time_zone(zone),
            ("--switch", _) if value.ends_with("=0") || value.ends_with("=1") => {
                builder = builder.switch(&value[..value.len() - 2], value.ends_with('1'));
            }
            ("--script", file) => {
                scripts.push(std::fs::read_to_string(file).map_err(|error| format!("{file}: {error}"))?)
            }
            _ => return Err(format!("`{option} {value}` is not known.\n\n{USAGE}").into()),
        }
    }
    let stand_in = builder.try_start()?;
    if let Some(group) = &group {
        let names: Vec<String> = stand_in.nodes().iter().map(Node::name).collect();
        stand_in.create_group(group, &["app"], &Vec::from_iter(names.iter().map(String::as_str)));
    }
    for script in scripts {
        stand_in.sql("app", &script)?;
    }
    for node in stand_in.nodes() {
        println!("{}\t{}", node.name(), node.url("app"));
    }
    if let Some(group) = &group {
        println!("listener\t{}", stand_in.listener_url(group, "app"));
    }
    println!("all\t{}", stand_in.url("app"));
    Ok(stand_in)
}

fn main() -> ExitCode {
    match start() {
        Ok(_stand_in) => loop {
            std::thread::park();
        },
        Err(error) => {
            eprintln!("{error}");
            ExitCode::from(2)
        }
    }
}
