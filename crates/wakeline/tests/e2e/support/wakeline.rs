//! A folder with a `wakeline.toml`, and the binary run in it.

use std::{
    env,
    ffi::OsStr,
    fs,
    path::PathBuf,
    process::{Child, Command, Stdio},
    thread,
};

use serde_json::Value;
use tempfile::{NamedTempFile, TempDir};

use super::{Database, parse_lines, wait_for};

const BINARY: &str = env!("CARGO_BIN_EXE_wakeline");

pub struct Wakeline {
    folder: TempDir,
    variables: Vec<(String, String)>,
}

impl Wakeline {
    pub fn empty() -> Self {
        Self { folder: TempDir::new().unwrap(), variables: Vec::new() }
    }

    pub fn with_file(text: impl AsRef<[u8]>) -> Self {
        let wakeline = Self::empty();
        wakeline.write("wakeline.toml", text);
        wakeline
    }

    /// Has source `app`, and pipeline `out` to `out.jsonl`. `source` and `pipeline` end those sections.
    pub fn new(db: &Database, source: &str, pipeline: &str) -> Self {
        let wakeline = Self::empty();
        wakeline.configure(db, source, pipeline);
        wakeline
    }

    /// The same, applied, and with its snapshots delivered.
    pub fn started(db: &Database, source: &str, pipeline: &str) -> Self {
        let wakeline = Self::new(db, source, pipeline);
        wakeline.ok("apply --yes");
        wakeline.ok("run --once");
        wakeline
    }

    pub fn configure(&self, db: &Database, source: &str, pipeline: &str) {
        // SQL Server's capture job would otherwise sleep five seconds between scans.
        let (url, jobs) = (db.url(), db.pick("", "jobs.pollinginterval = 0"));
        let text = format!(
            "[source.app]\nurl = '{url}'\n{jobs}\n{source}\n\n\
             [pipeline.out]\nsource = 'app'\nsink = 'file:out.jsonl'\n{pipeline}\n"
        );
        self.write("wakeline.toml", text.replace("$schema", db.schema()));
    }

    pub fn with_variable(mut self, name: &str, value: &str) -> Self {
        self.variables.push((name.to_owned(), value.to_owned()));
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    /// Empty if the file does not exist yet.
    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap_or_default()).into_owned()
    }

    pub fn events(&self) -> Vec<Value> {
        self.events_in("out.jsonl")
    }

    /// The finished lines of a file that may be growing.
    pub fn events_in(&self, name: &str) -> Vec<Value> {
        parse_lines(self.read(name).rsplit_once('\n').unwrap_or_default().0)
    }

    /// Runs a command that must succeed, and returns its standard output.
    #[track_caller]
    pub fn ok(&self, arguments: &str) -> String {
        let mut process = self.start(arguments);
        process.expect_exit(0);
        process.stdout()
    }

    #[track_caller]
    pub fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.ok(&format!("{arguments} --json"))).unwrap()
    }

    /// Runs a command that must exit with `code`, and returns all that it wrote.
    #[track_caller]
    pub fn exits(&self, code: i32, arguments: &str) -> String {
        self.start(arguments).expect_exit(code)
    }

    /// `arguments` are read by a shell.
    pub fn start(&self, arguments: &str) -> Process {
        self.shell(&format!("exec wakeline {arguments}"))
    }

    pub fn shell(&self, line: &str) -> Process {
        let mut command = Command::new("bash");
        command.args(["-o", "pipefail", "-c", line]).current_dir(&self.folder);
        let is_ours = |name: &OsStr| {
            ["PG", "WAKELINE_LOG", "NO_COLOR", "CLICOLOR"].iter().any(|start| name.to_string_lossy().starts_with(start))
        };
        for (name, _) in env::vars_os().filter(|(name, _)| is_ours(name)) {
            command.env_remove(name);
        }
        let path = format!("{}:{}", PathBuf::from(BINARY).parent().unwrap().display(), env::var("PATH").unwrap());
        command.env("PATH", path).env("TZ", "UTC").envs(self.variables.iter().cloned());
        let (stdout, stderr) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        command.stdin(Stdio::null()).stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap());
        Process { line: line.to_owned(), child: command.spawn().unwrap(), stdout, stderr }
    }
}

impl Drop for Wakeline {
    fn drop(&mut self) {
        if thread::panicking() {
            self.folder.disable_cleanup(true);
            eprintln!("the files are kept in {}", self.folder.path().display());
        }
    }
}

/// Dropping it is `kill -9`.
pub struct Process {
    line: String,
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Process {
    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stdout).unwrap()).into_owned()
    }

    pub fn output(&self) -> String {
        self.stdout() + &String::from_utf8_lossy(&fs::read(&self.stderr).unwrap())
    }

    /// Waits for something that the process brings about, and fails at once if it ends first.
    #[track_caller]
    pub fn until(&mut self, what: &str, mut holds: impl FnMut(&Self) -> bool) {
        wait_for(what, || holds(self) || self.child.try_wait().unwrap().is_some());
        assert!(self.child.try_wait().unwrap().is_none(), "it ended while waiting for {what}");
    }

    #[track_caller]
    pub fn expect_exit(&mut self, code: i32) -> String {
        wait_for("the process to end", || self.child.try_wait().unwrap().is_some());
        assert_eq!(self.child.wait().unwrap().code(), Some(code), "{}", self.line);
        self.output()
    }

    /// Sends a signal, which must bring a clean stop.
    #[track_caller]
    pub fn stop(mut self, signal: &str) -> String {
        Command::new("sh").args(["-c", &format!("kill -{signal} {}", self.child.id())]).status().unwrap();
        self.expect_exit(0)
    }

    /// Waits until `run` has logged something, by when it handles signals.
    pub fn ready(mut self) -> Self {
        self.until("a first line", |process| !process.output().is_empty());
        self
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
        if thread::panicking() {
            eprintln!("--- {}\n{}", self.line, self.output());
        }
    }
}
