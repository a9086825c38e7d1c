//! Copies of a pipeline in processes of their own, which can be killed and frozen.
//!
//! Each is this test binary again. They agree on the database without talking, since it is a
//! function of the clock: one seeded transaction every few milliseconds.

use std::{
    env,
    path::PathBuf,
    process::{Child, Command, Stdio},
    time::Duration,
};

use jiff::Timestamp;
use rand::{SeedableRng, rngs::StdRng};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio_util::sync::CancellationToken;
use wakeline_core::Feed;
use wakeline_relay::{Mode, PipelineStatus};

use super::Subject;
use crate::{
    memory::Memory,
    rig::{try_pipeline, wait_for},
};

const JOB: &str = "WAKELINE_TEST_COPY";

const ROWS: i64 = 600;
const TICK: Duration = Duration::from_millis(20);

struct Clocked {
    db: Memory,
    began: Timestamp,
    rng: StdRng,
}

impl Clocked {
    fn new(began: Timestamp) -> Self {
        let db = Memory::new(&["orders"], ROWS);
        db.create("customers", Feed::Track, ROWS);
        db.state().has_early_now = true;
        let mut clocked = Self { db, began, rng: StdRng::seed_from_u64(1) };
        clocked.advance();
        clocked
    }

    fn advance(&mut self) {
        let due = self.began.duration_until(Timestamp::now()).unsigned_abs().div_duration_f64(TICK) as usize;
        while self.db.state().log.len() < due {
            self.db.commit_random(&["orders", "customers"], ROWS + 50, &mut self.rng);
        }
    }
}

/// In a process that [`Workload::spawn`] started, runs the pipeline and never returns.
pub async fn serve_as_copy() {
    let Ok(job) = env::var(JOB) else { return };
    let (folder, settings, began): (PathBuf, Value, Timestamp) = serde_json::from_str(&job).unwrap();
    let clocked = std::sync::Mutex::new(Clocked::new(began));
    let db = clocked.lock().unwrap().db.clone();
    let pipeline = try_pipeline(&folder, &db, &settings).unwrap();
    db.before_each_call(move || clocked.lock().unwrap().advance());
    // The parent's end of the pipe closes when it dies.
    std::thread::spawn(|| std::process::exit(std::io::stdin().lines().count() as i32));
    let result = pipeline.run(Mode::Follow, CancellationToken::new()).await;
    panic!("the copy ended with {result:?}");
}

pub struct Workload {
    folder: TempDir,
    settings: Value,
    began: Timestamp,
}

/// Killed when dropped.
pub struct Copy(Child);

impl Workload {
    pub fn new(mut settings: Value) -> Self {
        settings.as_object_mut().unwrap().entry("batch_size").or_insert(json!(10));
        Self { folder: TempDir::new().unwrap(), settings, began: Timestamp::now() }
    }

    pub fn spawn(&self) -> Copy {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(["--exact", crate::COPY_HOST, "--nocapture"]).stdin(Stdio::piped()).stdout(Stdio::null());
        Copy(command.env(JOB, json!([self.folder.path(), self.settings, self.began]).to_string()).spawn().unwrap())
    }

    pub async fn status(&self) -> PipelineStatus {
        try_pipeline(self.folder.path(), &Memory::new(&[], 0), &self.settings).unwrap().status().await.unwrap()
    }

    pub async fn wait_until_running(&self) {
        wait_for("a copy to take the lease", async || self.status().await.running).await;
    }

    pub async fn wait_until_free(&self) {
        wait_for("the lease to end", async || !self.status().await.running).await;
    }

    /// Lets the pipeline catch up, and checks all that it delivered.
    pub async fn finish(self, subject: &dyn Subject) {
        let db = Clocked::new(self.began).db;
        let pipeline = try_pipeline(self.folder.path(), &db, &self.settings).unwrap();
        assert!(pipeline.run(Mode::Once, CancellationToken::new()).await.unwrap().caught_up);
        super::assert_delivered(subject, self.folder.path(), &db).await;
    }
}

impl Copy {
    pub fn signal(&self, signal: &str) {
        assert!(
            Command::new("sh").args(["-c", &format!("kill -{signal} {}", self.0.id())]).status().unwrap().success()
        );
    }
}

impl Drop for Copy {
    fn drop(&mut self) {
        let ended = self.0.try_wait().unwrap();
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
        assert!(ended.is_none() || std::thread::panicking(), "a copy ended by itself");
    }
}
