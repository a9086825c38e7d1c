//! A pipeline in a scratch folder, and checks on what it delivered.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use wakeline_core::{Op, Result};
use wakeline_relay::{Mode, Pipeline, PipelineSettings, Summary, Timing};

use crate::memory::{Memory, Rows};

pub fn quick() -> Timing {
    let [lease, poll, review, turn, retry] = [1500, 10, 20, 4, 2].map(Duration::from_millis);
    Timing { lease, poll, review, turn, retry, grace: Duration::from_secs(20), ..Timing::default() }
}

/// The pipeline `out`. `settings` adds to, or replaces, a sink of `file:out.jsonl`.
pub fn try_pipeline(folder: &Path, source: &Memory, settings: &Value) -> Result<Pipeline> {
    let mut all = json!({ "source": "shop", "sink": "file:out.jsonl" });
    all.as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
    let settings: PipelineSettings = serde_json::from_value(all).map_err(wakeline_core::Error::usage)?;
    Ok(Pipeline::with_connectors("out", &settings, folder, Arc::new(source.clone()), crate::CONNECTORS)?
        .with_timing(quick()))
}

pub struct Rig {
    pub folder: TempDir,
    pub db: Memory,
    pub settings: Value,
}

impl Rig {
    pub fn new(tables: &[&str], rows: i64, settings: Value) -> Self {
        Self { folder: TempDir::new().unwrap(), db: Memory::new(tables, rows), settings }
    }

    pub fn try_pipeline(&self) -> Result<Pipeline> {
        try_pipeline(self.folder.path(), &self.db, &self.settings)
    }

    pub fn pipeline(&self) -> Pipeline {
        self.try_pipeline().unwrap()
    }

    pub async fn once(&self) -> Result<Summary> {
        self.try_pipeline()?.run(Mode::Once, CancellationToken::new()).await
    }

    /// Runs once, and returns the new events in brief.
    pub async fn catch_up(&self) -> Vec<String> {
        let before = self.events().len();
        assert!(self.once().await.unwrap().caught_up);
        self.events()[before..].iter().map(brief).collect()
    }

    pub fn follow(&self) -> Running {
        Running::start(self.pipeline())
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.folder.path().join(file)
    }

    pub fn events(&self) -> Vec<Value> {
        lines(&fs::read(self.path("out.jsonl")).unwrap_or_default())
    }

    pub async fn wait_for_events(&self, count: usize) {
        wait_for("the events", async || self.events().len() >= count).await;
    }

    pub fn is_replica(&self, table: &str) -> bool {
        replay(&self.events(), table) == self.db.rows(table)
    }
}

pub struct Running {
    stop: CancellationToken,
    pub task: JoinHandle<Result<Summary>>,
}

impl Running {
    pub fn start(pipeline: Pipeline) -> Self {
        let stop = CancellationToken::new();
        let token = stop.clone();
        Self { stop, task: tokio::spawn(async move { pipeline.run(Mode::Follow, token).await }) }
    }

    pub async fn stop(self) -> Summary {
        self.stop.cancel();
        self.task.await.unwrap().unwrap()
    }

    /// Ends it wherever it is, with no last step.
    pub async fn crash(self) {
        self.task.abort();
        assert!(self.task.await.unwrap_err().is_cancelled());
    }
}

pub async fn wait_for(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds().await {
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

/// The finished lines of JSON Lines.
pub fn lines(bytes: &[u8]) -> Vec<Value> {
    let finished = bytes.split_inclusive(|&byte| byte == b'\n').filter(|line| line.ends_with(b"\n"));
    finished.map(|line| serde_json::from_slice(line).unwrap()).collect()
}

/// Like `u orders 7`, or `t orders resync`.
pub fn brief(event: &Value) -> String {
    let what = event["reason"].as_str().map_or_else(|| event["key"]["id"].to_string(), str::to_owned);
    format!("{} {} {what}", event["op"].as_str().unwrap(), event["source"]["table"].as_str().unwrap())
}

/// What a consumer has that drops repeated ids and older generations, and applies the rest in order.
pub fn replay(events: &[Value], table: &str) -> Rows {
    let (mut rows, mut seen, mut generation) = (Rows::new(), BTreeSet::new(), 0);
    for event in events.iter().filter(|event| event["source"]["table"] == table) {
        let its_generation = event["source"]["generation"].as_u64().unwrap();
        if its_generation < generation || !seen.insert(event["id"].as_str().unwrap()) {
            continue;
        }
        if its_generation > std::mem::replace(&mut generation, its_generation) {
            rows.clear();
        }
        if let Some(id) = event["key"]["id"].as_i64() {
            rows.remove(&id);
            rows.extend(event["after"]["status"].as_str().map(|status| (id, status.to_owned())));
        }
    }
    rows
}

pub fn assert_rebuilds(events: &[Value], db: &Memory) {
    for (table, rows) in &db.state().rows {
        assert_eq!(&replay(events, table), rows, "the rows of {table}");
    }
}

/// Checks that the events rebuild every table, and hold every change in the log under one id of its own.
pub fn assert_complete(events: &[Value], db: &Memory, exactly_once: bool) {
    assert_rebuilds(events, db);
    let state = db.state();
    let mut delivered: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for event in events.iter().filter(|event| event["op"] != "t") {
        let (source, is_row) = (&event["source"], event["op"] == "r");
        let when = source[if is_row { "generation" } else { "ts_ms" }].as_u64().unwrap();
        let change = (is_row, when, source["table"].as_str().unwrap(), event["key"]["id"].as_i64().unwrap());
        delivered.entry(change).or_default().push(event["id"].as_str().unwrap());
    }
    for (change, ids) in &delivered {
        assert!(ids.iter().all(|id| *id == ids[0]), "{change:?} has several ids");
        assert!(!exactly_once || ids.len() == 1, "{change:?} was delivered twice");
    }
    assert_eq!(delivered.values().map(|ids| ids[0]).collect::<BTreeSet<_>>().len(), delivered.len(), "ids collide");
    for (at, commit) in (1..).zip(&state.log) {
        for change in commit.changes.iter().filter(|change| !matches!(change.op, Op::Truncate | Op::Resync)) {
            let change = (false, at * 1000, &*change.table, change.id);
            assert!(delivered.contains_key(&change), "{change:?} was lost");
        }
    }
}
