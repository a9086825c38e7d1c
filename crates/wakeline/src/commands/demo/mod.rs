//! `demo`: a small shop on a throw-away PostgreSQL, shown through the commands that a user would type.

mod failover;

use std::{fmt::Display, fs, io, path::Path, sync::Arc, time::Duration};

use clap::Parser;
use rand::distr::{Alphanumeric, SampleString};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use wakeline_core::{Error, Result};
use wakeline_sandbox::Postgres;

use super::{Cli, run};
use crate::{
    config,
    project::{Options, Project},
    stop,
    terminal::{self, BOLD, DIM, paint},
    web::{self, Site},
};

const TRADING_PAUSE: Duration = Duration::from_millis(700);
/// The longest wait for one step of the story.
const PATIENCE: Duration = Duration::from_secs(180);

/// Show it all on a throw-away PostgreSQL
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  wakeline demo --seconds 10\n  wakeline demo --failover")]
pub struct Args {
    /// Close the shop after this many seconds [default: at Ctrl-C]
    #[arg(long)]
    seconds: Option<u64>,
    /// Add a standby, crash the primary under load, and verify the result
    #[arg(long)]
    failover: bool,
}

impl Args {
    pub async fn execute(self) -> Result<()> {
        let stop = stop::on_signal()?;
        match self.play(&stop).await {
            // Ctrl-C also reaches the PostgreSQL tools, and makes them fail.
            Err(error) if !stop.is_cancelled() => Err(error),
            _ => heading("The server and its files are gone. To start on your own database: wakeline init"),
        }
    }

    async fn play(&self, stop: &CancellationToken) -> Result<()> {
        let folder = tempfile::tempdir().map_err(Error::failed)?;
        let shop = Shop::open(folder.path(), self.failover).await?;
        heading("Capture is set up from that file")?;
        shop.wakeline("apply --yes").await?;

        let project = Project::open(&shop.options)?;
        let stop_running = CancellationToken::new();
        let story = async {
            let _stop_running = stop_running.drop_guard_ref();
            stop.run_until_cancelled(self.tell(&shop, &project)).await.unwrap_or(Ok(()))
        };
        let site = match Site::local(web::DEFAULT_PORT).await {
            Ok(site) => site,
            Err(_) => Site::local(0).await?,
        };
        prompt("wakeline run --listen &")?;
        terminal::print(format_args!("The dashboard is at {}", paint(BOLD, &site.url)))?;
        let run = run::Args::default();
        tokio::try_join!(run.within_budget(&project, Some(site), &stop_running), story).map(drop)
    }

    async fn tell(&self, shop: &Shop, project: &Project) -> Result<()> {
        let pipeline = project.pipeline("audit")?;
        let linger = self.seconds.map_or(Duration::MAX, Duration::from_secs);
        until(async || Ok(pipeline.status().await?.events > 0)).await?;
        if let Some(standby) = &shop.standby {
            return failover::tell(shop, standby, project, linger).await;
        }
        shop.sql(include_str!("first_order.sql")).await?;
        heading("An order is placed, paid and shipped. This is its audit trail")?;
        shop.wakeline("changes public.orders --key id=1").await?;

        heading("The same history in SQL, as on SQL Server")?;
        let query = include_str!("history.sql");
        terminal::print(paint(DIM, query))?;
        terminal::print(
            shop.sql(&format!("\\pset format aligned\n\\pset tuples_only off\n\\pset footer off\n{query}")).await?,
        )?;

        heading("The shop is open. Changes arrive as they commit; Ctrl-C ends the demo")?;
        remark(format_args!("Join in with: psql {}", shop.server.url()))?;
        let trade = async {
            while !terminal::is_closed() {
                sleep(TRADING_PAUSE).await;
                shop.sql("CALL trade()").await?;
            }
            Ok::<(), Error>(())
        };
        tokio::select! {
            outcome = shop.wakeline("changes public.orders --follow --since now") => outcome?,
            outcome = trade => outcome?,
            () = sleep(linger) => {}
        }

        heading("Meanwhile the pipeline wrote a snapshot and every change to a file")?;
        prompt("tail -n 1 changes.jsonl")?;
        let events = fs::read(shop.options.config_path().with_file_name("changes.jsonl")).map_err(Error::failed)?;
        let events = String::from_utf8_lossy(&events);
        terminal::print(terminal::escape(events.rsplit('\n').nth(1).unwrap_or_default()))?;
        shop.wakeline("status").await
    }
}

struct Shop {
    server: Arc<Postgres>,
    standby: Option<Arc<Postgres>>,
    options: Options,
}

impl Shop {
    async fn open(folder: &Path, has_standby: bool) -> Result<Self> {
        let password = Alphanumeric.sample_string(&mut rand::rng(), 16);
        let server = blocking(move || Postgres::builder().password(&password).start()).await.map_err(|error| {
            error.with_fix("install the PostgreSQL server package; in a checkout, scripts/demo does that")
        })?;
        let server = Arc::new(server);
        let standby = if has_standby { Some(failover::add_standby(&server).await?) } else { None };
        let (mut url, mut what) = (server.url(), format!("PostgreSQL {}", server.major()));
        if let Some(standby) = &standby {
            url = url.replace('@', &format!("@127.0.0.1:{},", standby.port()));
            what += " pair";
        }
        heading(&format!("A throw-away {what} holds a small shop. This is its wakeline.toml"))?;
        let file = include_str!("wakeline.toml");
        terminal::write(&paint(DIM, file))?;
        let path = folder.join(config::DEFAULT_FILE);
        fs::write(&path, file.replace("${SHOP_URL}", &url)).map_err(Error::failed)?;
        let shop = Self { server, standby, options: Options { config: Some(path), ..Options::default() } };
        shop.sql(include_str!("shop.sql")).await?;
        Ok(shop)
    }

    async fn sql(&self, script: &str) -> Result<String> {
        let script = script.to_owned();
        on(&self.server, move |server| server.sql(&script)).await
    }

    /// Shows a command line, and runs it.
    async fn wakeline(&self, arguments: &str) -> Result<()> {
        let line = format!("wakeline {arguments}");
        prompt(&line)?;
        let cli = Cli { options: self.options.clone(), ..Cli::parse_from(line.split(' ')) };
        Box::pin(cli.execute()).await.map(drop)
    }
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(Error::failed)?.map_err(Error::failed)
}

async fn on<T: Send + 'static>(
    server: &Arc<Postgres>,
    work: impl FnOnce(&Postgres) -> io::Result<T> + Send + 'static,
) -> Result<T> {
    let server = server.clone();
    blocking(move || work(&server)).await
}

async fn until(holds: impl AsyncFn() -> Result<bool>) -> Result<()> {
    let wait = async {
        while !holds().await? {
            sleep(Duration::from_millis(200)).await;
        }
        Ok(())
    };
    timeout(PATIENCE, wait).await.map_err(|_| Error::failed("this step of the demo did not finish in time"))?
}

fn remark(text: impl Display) -> Result<()> {
    terminal::print(paint(DIM, text))
}

fn heading(text: &str) -> Result<()> {
    terminal::print(format_args!("\n{}", paint(BOLD, text)))
}

fn prompt(line: &str) -> Result<()> {
    terminal::print(format_args!("\n{} {line}", paint(DIM, "$")))
}
