//! `init`.

use std::{
    fs,
    io::{self, Write},
    path::Path,
};

use serde_json::json;
use wakeline_core::{CatalogTable, Error, Feed, Result};

use crate::{
    project::{Options, Project},
    terminal::{self, escape, list, suggest},
};

/// Write a wakeline.toml from a live database
#[derive(clap::Args)]
#[command(after_help = "Examples:
  wakeline init --url postgres://app@localhost/shop public.orders 'sales.*'
  wakeline init --url 'sqlserver://app:${PASSWORD}@db1/shop' --track dbo.stock")]
pub struct Args {
    /// Tables to capture [default: those enabled already, or a choice]
    #[arg(value_name = "TABLE")]
    capture: Vec<String>,
    /// A table to follow with Change Tracking; repeat for more
    #[arg(long, value_name = "TABLE")]
    track: Vec<String>,
    /// Replace the file if it exists
    #[arg(long)]
    force: bool,
}

impl Args {
    pub async fn execute(mut self, options: &Options) -> Result<()> {
        let url = options.url.as_deref().ok_or_else(|| {
            Error::usage("init needs a database to look at").with_fix("pass --url postgres://user@host/database")
        })?;
        let project = Project::open(&Options { url: options.url.clone(), ..Options::default() })?;
        let is_wanted = |name: &str| options.database.as_deref().is_none_or(|wanted| wanted == name);
        let target = project.sources.iter().find(|target| is_wanted(&target.name)).ok_or_else(|| {
            Error::usage("the URL must name the database").with_fix("end it with the database, like …@host/shop")
        })?;

        let catalog = target.database.catalog(None).await?;
        for pattern in self.capture.iter().chain(&self.track) {
            if target.database.catalog(Some(std::slice::from_ref(pattern))).await?.is_empty() {
                return Err(Error::usage(format!("no table in {} matches {pattern}", target.name))
                    .with_fix(suggest(pattern, catalog.iter().map(|table| &table.quoted))));
            }
        }
        if self.capture.is_empty() && self.track.is_empty() {
            let enabled = |feed| {
                catalog.iter().filter(|table| table.feeds.contains(&feed)).map(|table| table.quoted.clone()).collect()
            };
            (self.capture, self.track) = (enabled(Feed::Capture), enabled(Feed::Track));
        }
        if self.capture.is_empty() && self.track.is_empty() {
            self.capture = pick(&catalog)?;
        }

        let name = options.source.as_ref().unwrap_or(&target.name);
        let name = name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
        let path = options.config_path();
        self.save(path, &self.file(&name, url)).map_err(|error| match error.kind() {
            io::ErrorKind::AlreadyExists => Error::usage(format!("{} exists already", path.display()))
                .with_fix("edit it, name another with --config FILE, or replace it with --force"),
            _ => Error::failed(format!("cannot write {}: {error}", path.display())),
        })?;
        if terminal::may_hold_password(url) && !url.contains("${") {
            terminal::note("the file holds the password; before you share it, write ${NAME} there to use a variable");
        }
        if options.json {
            return terminal::print_json(
                &json!({"file": path, "source": name, "capture": self.capture, "track": self.track}),
            );
        }
        terminal::print(format_args!("Wrote {}. Next: `wakeline apply`, then `wakeline run`.", path.display()))
    }

    fn file(&self, name: &str, url: &str) -> String {
        let tables = |key: &str, names: &[String]| {
            let quoted = names.iter().map(|name| toml::Value::from(name.replace("${", "$${")));
            match names.len() {
                0 => String::new(),
                1..=3 => format!("{key} = [{}]\n", list(quoted)),
                _ => format!("{key} = [\n{}]\n", quoted.map(|name| format!("    {name},\n")).collect::<String>()),
            }
        };
        let (url, capture, track) =
            (toml::Value::from(url), tables("capture", &self.capture), tables("track", &self.track));
        format!(
            "[source.{name}]\nurl = {url}\n{capture}{track}# retention = \"3d\"\n\n\
             [pipeline.changes]\nsource = \"{name}\"\nsink = \"file:changes.jsonl\"\n"
        )
    }

    /// The file appears whole or not at all, and only its owner can read it, since it may hold a password.
    fn save(&self, path: &Path, text: &str) -> io::Result<()> {
        let path = std::path::absolute(path)?;
        let folder = path.parent().unwrap_or(&path);
        fs::create_dir_all(folder)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(text.as_bytes())?;
        if self.force { file.persist(&path) } else { file.persist_noclobber(&path) }?;
        Ok(())
    }
}

fn pick(catalog: &[CatalogTable]) -> Result<Vec<String>> {
    let Some(first) = catalog.first() else {
        return Err(
            Error::usage("this login sees no tables in the database").with_fix("check the URL's database and user")
        );
    };
    let line = |(index, table): (usize, &CatalogTable)| {
        format!("{:>4}  {}{}\n", index + 1, escape(&table.quoted), if table.has_key { "" } else { "  (no key)" })
    };
    let menu: String = catalog.iter().enumerate().map(line).collect();
    let answer = terminal::ask(&format!("{menu}Which tables? Give numbers, or `all`:"))?;
    let answer = answer.filter(|answer| !answer.is_empty()).ok_or_else(|| {
        Error::usage("no tables were named")
            .with_fix(format!("name them after the URL, like {} or '{}.*'", first.quoted, first.name.schema))
    })?;
    if answer.eq_ignore_ascii_case("all") {
        return Ok(catalog.iter().map(|table| table.quoted.clone()).collect());
    }
    let choose = |number: &str| {
        let table = number.parse::<usize>().ok().and_then(|number| catalog.get(number.checked_sub(1)?));
        table.map(|table| table.quoted.clone()).ok_or_else(|| Error::usage(format!("{number} is not on the list")))
    };
    answer.split([' ', ',']).filter(|number| !number.is_empty()).map(choose).collect()
}
