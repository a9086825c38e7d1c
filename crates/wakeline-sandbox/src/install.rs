//! Finds and runs an installed PostgreSQL's programs.

use std::{
    cmp::Reverse,
    env, fs,
    io::{Error, Seek, Write},
    path::{Path, PathBuf},
    process::Command,
};

use crate::Result;

const OLDEST_SUPPORTED: u32 = 14;

/// Folders that hold one installation for each version, and how the names of those start.
const USUAL_PLACES: [(&str, &str); 6] = [
    ("/usr/lib/postgresql", ""),
    ("/usr", "pgsql"),
    ("/opt/homebrew/opt", "postgresql"),
    ("/usr/local/opt", "postgresql"),
    ("/Applications/Postgres.app/Contents/Versions", ""),
    (r"C:\Program Files\PostgreSQL", ""),
];

#[derive(Debug, Clone)]
pub struct Install {
    bin: PathBuf,
    pub major: u32,
}

impl Install {
    /// The first installation of version `wanted`, or of any supported version. Where a machine
    /// cannot have them all, `WAKELINE_ANY_POSTGRES` lets another version stand in.
    pub fn find(wanted: Option<u32>) -> Result<Self> {
        let tools = env::var_os("WAKELINE_TOOLS").map_or_else(|| env::temp_dir().join("wakeline-tools"), PathBuf::from);
        let prefix = format!("postgres{}", wanted.map(|major| major.to_string()).unwrap_or_default());
        let configured = std::iter::once_with(|| run(Command::new("pg_config").arg("--bindir"), "")).flatten();
        let path = env::var_os("PATH").unwrap_or_default();
        let found = installs_in(&tools, &prefix)
            .filter(|_| is_trusted(&tools))
            .chain(configured.map(PathBuf::from))
            .chain(env::split_paths(&path))
            .chain(USUAL_PLACES.iter().flat_map(|(parent, prefix)| installs_in(Path::new(parent), prefix)))
            .filter_map(Self::at)
            .find(|install| wanted.map_or(install.major >= OLDEST_SUPPORTED, |major| install.major == major));
        if found.is_none() && wanted.is_some() && env::var_os("WAKELINE_ANY_POSTGRES").is_some() {
            return Self::find(None);
        }
        found.ok_or_else(|| {
            let version = wanted.map_or(format!("{OLDEST_SUPPORTED} or later"), |major| major.to_string());
            let tools = tools.display();
            Error::other(format!("found no PostgreSQL {version} server in {tools}, on PATH or in the usual folders"))
        })
    }

    fn at(bin: PathBuf) -> Option<Self> {
        let version = run(Command::new(bin.join("pg_ctl")).arg("--version"), "").ok()?;
        let major = version.split(|c: char| !c.is_ascii_digit()).find_map(|digits| digits.parse().ok())?;
        Some(Self { bin, major })
    }

    pub fn path(&self, tool: &str) -> PathBuf {
        self.bin.join(tool)
    }

    /// A command that the caller's `PG*` variables cannot point at another server.
    pub fn command(&self, tool: &str) -> Command {
        let mut command = Command::new(self.path(tool));
        for (name, _) in env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"PG")) {
            command.env_remove(name);
        }
        command.env("PGCLIENTENCODING", "UTF8").env("LC_ALL", "C");
        command
    }
}

/// Anyone can make a folder in `/tmp`, so programs there run only if it is root's or this user's.
#[cfg(unix)]
fn is_trusted(folder: &Path) -> bool {
    use std::os::unix::fs::MetadataExt;

    let user = tempfile::tempfile().and_then(|file| file.metadata()).map(|own| own.uid()).unwrap_or(0);
    folder.metadata().is_ok_and(|folder| [0, user].contains(&folder.uid()))
}

#[cfg(not(unix))]
fn is_trusted(_: &Path) -> bool {
    true
}

/// The `bin` folders of the entries of `parent` that start with `prefix`, newest version first.
fn installs_in(parent: &Path, prefix: &str) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(parent).into_iter().flatten().flatten();
    let mut found: Vec<_> = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix)).collect();
    found.sort_by_key(|entry| Reverse(entry.file_name()));
    found.into_iter().map(|entry| entry.path().join("bin"))
}

/// Feeds `input` to a command and returns its output, less the last line end.
pub fn run(command: &mut Command, input: &str) -> Result<String> {
    let mut stdin = tempfile::tempfile()?;
    stdin.write_all(input.as_bytes())?;
    stdin.rewind()?;
    let output = command.stdin(stdin).output()?;
    if !output.status.success() {
        return Err(Error::other(String::from_utf8_lossy(&output.stderr).trim()));
    }
    Ok(String::from_utf8_lossy(&output.stdout).trim_end_matches(['\r', '\n']).to_owned())
}
