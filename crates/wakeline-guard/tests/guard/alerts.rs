//! A guard whose one host comes and goes, and a loopback server that stands for every alert service.

use std::{
    path::Path,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
};

use async_trait::async_trait;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpListener,
};
use tokio_util::sync::CancellationToken;
use wakeline_core::{
    Error,
    health::{Finding, Guarded, Survey},
};
use wakeline_guard::{Guard, GuardSettings, Watched};

const KEY: &str = "0123456789abcdef0123456789abcdef";

/// Down or up as the script says, one entry a tick, and then as `down` says.
#[derive(Default)]
struct Host {
    down: AtomicBool,
    script: Mutex<Vec<bool>>,
    script_done: CancellationToken,
}

#[async_trait]
impl Guarded for Host {
    async fn survey(&self, _: Option<&str>) -> Survey {
        let down = self.script.lock().unwrap().pop().unwrap_or_else(|| {
            self.script_done.cancel();
            self.down.load(Ordering::SeqCst)
        });
        let silent = down.then(|| ("db1".to_owned(), Error::transient("<!channel> *down* & out").with_fix("start it")));
        Survey { unreachable: silent.into_iter().collect(), wards: Vec::new() }
    }
}

#[derive(Clone, Default)]
struct Services {
    base: String,
    received: Arc<Mutex<Vec<(String, Value)>>>,
    busy: Arc<AtomicBool>,
}

impl Services {
    async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let services = Self { base: format!("http://{}", listener.local_addr().unwrap()), ..Self::default() };
        let Self { received, busy, .. } = services.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let (mut stream, mut head) = (BufReader::new(stream), String::new());
                while !head.ends_with("\r\n\r\n") && stream.read_line(&mut head).await.unwrap() > 0 {}
                let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
                let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
                stream.read_exact(&mut body).await.unwrap();
                let status = if busy.load(Ordering::SeqCst) { 503 } else { 202 };
                if let (202, Some(path)) = (status, head.split(' ').nth(1)) {
                    received.lock().unwrap().push((path.to_owned(), serde_json::from_slice(&body).unwrap_or_default()));
                }
                let reply = format!("HTTP/1.1 {status} X\r\ncontent-length: 0\r\nconnection: close\r\n\r\n");
                stream.write_all(reply.as_bytes()).await.ok();
            }
        });
        services
    }

    fn settings(&self) -> GuardSettings {
        let url = |path| format!("{}/{path}", self.base);
        let alerts = json!({
            "slack": url("slack"), "teams": url("teams"), "webhook": url("hook"),
            "pagerduty": KEY, "pagerduty_url": url("pagerduty"),
        });
        serde_json::from_value(json!({"interval": "100ms", "heartbeat": url("beat"), "alerts": alerts})).unwrap()
    }

    fn guard(&self, host: &Arc<Host>, state: Option<&Path>) -> Guard {
        Guard::new(self.settings(), vec![Watched::all("prod", host.clone())], state).unwrap()
    }

    fn at(&self, path: &str) -> Vec<Value> {
        self.received.lock().unwrap().iter().filter(|(it, _)| it == path).map(|(_, body)| body.clone()).collect()
    }

    fn statuses(&self) -> Vec<Value> {
        self.at("/hook").iter().map(|body| body["status"].clone()).collect()
    }
}

#[tokio::test]
async fn each_service_hears_once_of_a_start_and_once_of_an_end_across_restarts() {
    let (services, host, folder) = (Services::start().await, Arc::new(Host::default()), tempfile::tempdir().unwrap());
    let state = folder.path().join("state/alerts.json");
    for down in [false, true, true, true, false, false] {
        host.down.store(down, Ordering::SeqCst);
        services.guard(&host, Some(&state)).once().await;
    }
    assert_eq!(services.statuses(), ["firing", "resolved"]);
    assert_eq!(services.at("/beat").len(), 6);

    let [start, end] = &services.at("/pagerduty")[..] else { panic!() };
    assert_eq!((&start["event_action"], &start["payload"]["severity"]), (&json!("trigger"), &json!("critical")));
    assert_eq!(*end, json!({"routing_key": KEY, "event_action": "resolve", "dedup_key": start["dedup_key"]}));

    let [start, _] = &services.at("/slack")[..] else { panic!() };
    let text = "[critical] prod: host db1: &lt;!channel&gt; *down* &amp; out\nFix: start it";
    assert_eq!(start["blocks"][0]["text"], json!({"type": "plain_text", "text": text, "emoji": false}));

    let [_, end] = &services.at("/teams")[..] else { panic!() };
    let run = json!({"type": "TextRun", "text": "[resolved] prod: host db1: <!channel> *down* & out"});
    assert_eq!(end["attachments"][0]["content"]["body"][0]["inlines"][0], run);
}

#[tokio::test]
async fn a_service_that_was_down_gets_both_events_in_order() {
    let (services, host) = (Services::start().await, Arc::new(Host::default()));
    let mut guard = services.guard(&host, None);
    for (down, busy) in [(true, true), (false, true), (false, false), (false, false)] {
        host.down.store(down, Ordering::SeqCst);
        services.busy.store(busy, Ordering::SeqCst);
        guard.once().await;
    }
    assert_eq!(services.statuses(), ["firing", "resolved"]);
}

#[tokio::test]
async fn a_problem_outside_the_databases_starts_and_ends_likewise() {
    let (services, is_down) = (Services::start().await, Arc::new(AtomicBool::new(false)));
    let (mut guard, seen) = (services.guard(&Arc::default(), None), is_down.clone());
    guard.also_alert_on("prod", move || {
        let finding = Finding::warning("pipeline", "the sink is down").about("audit");
        std::future::ready(Vec::from_iter(seen.load(Ordering::SeqCst).then_some(finding)))
    });
    for down in [false, true, true, false] {
        is_down.store(down, Ordering::SeqCst);
        assert_eq!(guard.once().await.findings().count(), 0);
    }
    assert_eq!(services.statuses(), ["firing", "resolved"]);
    assert_eq!(services.at("/hook")[0]["key"], "prod//pipeline/audit");
}

#[tokio::test]
async fn a_running_guard_ignores_blips_and_publishes_each_tick() {
    let (services, host) = (Services::start().await, Arc::new(Host::default()));
    *host.script.lock().unwrap() = "xx.x.xxx.x..x...".bytes().rev().map(|tick| tick == b'x').collect();
    let mut guard = services.guard(&host, None);
    let reports = guard.reports();
    guard.run(host.script_done.clone()).await;
    assert_eq!(services.statuses(), ["firing", "resolved"]);
    assert_eq!(serde_json::to_value(&**reports.borrow()).unwrap()["servers"][0]["name"], "prod");
}

#[tokio::test]
async fn settings_show_no_secret_and_refuse_nonsense() {
    let shown = format!("{:?}", Services::start().await.settings());
    assert!(!shown.contains(KEY) && !shown.contains("/slack"), "{shown}");
    for bad in [json!({"interval": "0s"}), json!({"mode": "fix"}), json!({"alerts": {"slack": "hooks/T0KEN"}})] {
        let error = serde_json::from_value::<GuardSettings>(bad).unwrap_err().to_string();
        assert!(!error.contains("T0KEN"), "{error}");
    }
}
