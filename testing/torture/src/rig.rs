//! Everything that a run needs: a primary with a standby, three sinks, and Wakeline between them.

use std::{
    fs,
    io::{Error, Result},
    path::PathBuf,
    sync::atomic::{AtomicUsize, Ordering},
};

use tempfile::TempDir;
use wakeline_sandbox::{Postgres, wait_for};

use crate::{Torture, disk::Disk, process::Wakeline, proxy::Proxy, webhook::Webhook};

/// Fields are dropped in this order.
pub struct Rig {
    pub wakeline: Wakeline,
    pub nodes: Vec<Postgres>,
    primary: AtomicUsize,
    pub mirror: Postgres,
    /// Wakeline reaches every server through one.
    pub proxies: Vec<Proxy>,
    pub webhook: Webhook,
    pub sink_disk: Disk,
    pub checkpoint_disk: Disk,
    _folder: TempDir,
}

impl Rig {
    pub fn start(torture: &Torture) -> Result<Self> {
        let server = Postgres::builder().major(torture.major).setting("deadlock_timeout", "100ms");
        let mut nodes = vec![server.clone().start()?];
        nodes[0].sql(include_str!("../sql/tables.sql"))?;
        if torture.major >= 16 {
            nodes[0].configure(&[("wal_retrieve_retry_interval", "100ms")])?;
            nodes.push(nodes[0].standby()?);
            let names = match torture.seed % 3 {
                0 => String::new(),
                1 => nodes[0].name() + "," + &nodes[1].name(),
                _ => "*".to_owned(),
            };
            for node in &nodes {
                node.configure(&[("synchronous_standby_names", &names)])?;
                node.sql("SELECT pg_reload_conf()")?;
            }
        }
        let (mirror, webhook, folder) =
            (server.start()?, Webhook::start()?, TempDir::with_prefix("wakeline-torture-")?);
        let proxies: Vec<_> =
            nodes.iter().chain([&mirror]).map(|node| Proxy::to(node.port())).collect::<Result<_>>()?;
        let hosts: Vec<_> = proxies.iter().map(|proxy| format!("127.0.0.1:{}", proxy.port)).collect();
        let configuration = format!(
            include_str!("wakeline.toml"),
            source = hosts[..nodes.len()].join(","),
            mirror = hosts[nodes.len()],
            webhook = webhook.port
        );
        fs::write(folder.path().join("wakeline.toml"), configuration)?;
        let rig = Self {
            wakeline: Wakeline::new(torture.binary.canonicalize()?, folder.path().to_owned()),
            nodes,
            primary: AtomicUsize::new(0),
            mirror,
            proxies,
            webhook,
            sink_disk: Disk::new(folder.path().join("sink"))?,
            checkpoint_disk: Disk::new(folder.path().join("checkpoints"))?,
            _folder: folder,
        };
        rig.wakeline.command("apply --yes")?;
        rig.primary().sql(include_str!("../sql/keep_purged.sql"))?;
        rig.wakeline.command("run --once")?;
        rig.wakeline.start()?;
        Ok(rig)
    }

    pub fn primary(&self) -> &Postgres {
        &self.nodes[self.primary.load(Ordering::Relaxed)]
    }

    pub fn standby(&self) -> &Postgres {
        &self.nodes[1 - self.primary.load(Ordering::Relaxed)]
    }

    pub fn swap_roles(&self) {
        self.primary.fetch_xor(1, Ordering::Relaxed);
    }

    pub fn file(&self) -> PathBuf {
        self.sink_disk.folder.join("events.jsonl")
    }

    pub fn file_length(&self) -> u64 {
        self.file().metadata().map_or(0, |file| file.len())
    }

    /// Waits until each sink has got more than it has now.
    pub fn await_progress(&self) -> Result<()> {
        let received = || self.webhook.receiver.lock().unwrap().events.len();
        let (length, count) = (self.file_length(), received());
        let mirrored = self.mirror.sql("SELECT count(*) FROM keyless")?;
        self.wait_for("the file to grow", || self.file_length() > length)?;
        self.wait_for("the webhook to be called", || received() > count)?;
        let has_grown = format!("SELECT count(*) > {mirrored} FROM keyless");
        self.wait_for("the mirror to grow", || self.mirror.sql(&has_grown).is_ok_and(|answer| answer == "t"))
    }

    /// Gives up at once if Wakeline does.
    pub fn wait_for(&self, what: &str, mut holds: impl FnMut() -> bool) -> Result<()> {
        let waited = wait_for(what, || self.wakeline.check().is_err() || holds());
        let activity = || {
            let query = "SELECT application_name, state, wait_event, now() - state_change, left(query, 150) \
                         FROM pg_stat_activity WHERE datname = 'app'";
            self.primary().sql(query).unwrap_or_else(|error| error.to_string())
        };
        waited.map_err(|error| Error::other(format!("{error}\n{}", activity())))?;
        self.wakeline.check()
    }

    /// The ends of the logs.
    pub fn last_words(&self) -> String {
        let tail = |log: String, lines: usize| {
            log.lines().skip(log.lines().count().saturating_sub(lines)).collect::<Vec<_>>().join("\n")
        };
        format!(
            "Wakeline's log:\n{}\nThe primary's:\n{}",
            tail(self.wakeline.log(), 60),
            tail(self.primary().log(), 30)
        )
    }
}
