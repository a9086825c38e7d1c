//! The `wakeline run` under test, and its log.

use std::{
    io::{BufRead, BufReader, Error, Result},
    path::PathBuf,
    process::{Child, Command, Stdio},
    sync::{Arc, Mutex},
    thread,
};

use wakeline_sandbox::run;

pub struct Wakeline {
    binary: PathBuf,
    folder: PathBuf,
    child: Mutex<Option<Child>>,
    log: Arc<Mutex<Log>>,
}

#[derive(Default)]
struct Log {
    lines: Vec<String>,
    /// The first line that tells of a gap, a panic or a part that gave up.
    alarm: Option<String>,
}

impl Wakeline {
    pub fn new(binary: PathBuf, folder: PathBuf) -> Self {
        Self { binary, folder, child: Mutex::default(), log: Arc::default() }
    }

    fn prepare(&self, arguments: &str) -> Command {
        // With that signal ignored, a file size limit fails a write as a full disk does.
        let mut command = Command::new("sh");
        command.args(["-c", r#"trap '' XFSZ; exec "$@""#, "sh"]).arg(&self.binary).args(arguments.split(' '));
        command.current_dir(&self.folder).env_remove("WAKELINE_LOG");
        command
    }

    /// Runs a command to its end.
    pub fn command(&self, arguments: &str) -> Result<String> {
        run(&mut self.prepare(arguments), "")
    }

    pub fn start(&self) -> Result<()> {
        let mut child = self.prepare("run").stdout(Stdio::null()).stderr(Stdio::piped()).spawn()?;
        let (output, log) = (BufReader::new(child.stderr.take().expect("it is piped")), self.log.clone());
        thread::spawn(move || {
            for line in output.lines().map_while(Result::ok) {
                let mut log = log.lock().unwrap();
                if ["records a gap", "panicked", "ERROR pipeline"].iter().any(|sign| line.contains(sign)) {
                    log.alarm.get_or_insert(line.clone());
                }
                log.lines.push(line);
            }
        });
        *self.child.lock().unwrap() = Some(child);
        Ok(())
    }

    /// Fails if it has ended by itself, or has logged what no fault here can excuse.
    pub fn check(&self) -> Result<()> {
        if let Some(status) = self.child.lock().unwrap().as_mut().map(Child::try_wait).transpose()?.flatten() {
            return Err(Error::other(format!("wakeline run ended by itself, with {status}")));
        }
        self.log.lock().unwrap().alarm.clone().map_or(Ok(()), |line| Err(Error::other(line)))
    }

    /// `kill -9`.
    pub fn kill(&self) -> Result<()> {
        let health = self.check();
        if let Some(mut child) = self.child.lock().unwrap().take() {
            child.kill()?;
            child.wait()?;
        }
        health
    }

    pub fn limit_files(&self, bytes: &str) -> Result<()> {
        let pid = self.child.lock().unwrap().as_ref().map_or(0, Child::id);
        run(Command::new("prlimit").args([format!("--pid={pid}"), format!("--fsize={bytes}:")]), "").map(drop)
    }

    pub fn blame(&self, fault: String) {
        self.log.lock().unwrap().alarm.get_or_insert(fault);
    }

    pub fn note(&self, text: &str) {
        eprintln!("{text}");
        self.log.lock().unwrap().lines.push(format!("--- {text}"));
    }

    pub fn log(&self) -> String {
        self.log.lock().unwrap().lines.join("\n")
    }
}

impl Drop for Wakeline {
    fn drop(&mut self) {
        _ = self.kill();
    }
}
