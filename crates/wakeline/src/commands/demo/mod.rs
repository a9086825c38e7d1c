//! `demo`: a small shop on a throw-away PostgreSQL, shown through the commands that a user would type.

use std::{fs, io, path::Path, sync::Arc, time::Duration};

use clap::Parser;
use rand::distr::{Alphanumeric, SampleString};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use wakeline_core::{Error, Result};
use wakeline_sandbox::Postgres;

use super::{Cli, run};
use crate::{
    config,
    project::{Options, Project},
    stop,
    terminal::{self, BOLD, DIM, paint},
};

const TRADING_PAUSE: Duration = Duration::from_millis(700);

/// Show it all on a throw-away PostgreSQL
#[derive(clap::Args)]
#[command(after_help = "Example:\n  wakeline demo --seconds 10")]
pub struct Args {
    /// Close the shop after this many seconds [default: at Ctrl-C]
    #[arg(long)]
    seconds: Option<u64>,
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
        let shop = Shop::open(folder.path()).await?;
        heading("Capture is set up from that file")?;
        shop.wakeline("apply --yes").await?;

        let project = Project::open(&shop.options)?;
        let stop_running = CancellationToken::new();
        let story = async {
            let _stop_running = stop_running.drop_guard_ref();
            stop.run_until_cancelled(self.tell(&shop, &project)).await.unwrap_or(Ok(()))
        };
        prompt("wakeline run &")?;
        let run = run::Args::default();
        tokio::try_join!(run.supervise(&project, &stop_running), story).map(drop)
    }

    async fn tell(&self, shop: &Shop, project: &Project) -> Result<()> {
        let pipeline = project.pipeline("audit")?;
        while pipeline.status().await?.events == 0 {
            sleep(Duration::from_millis(100)).await;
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
        terminal::print(paint(DIM, format_args!("Join in with: psql {}", shop.server.url())))?;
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
            () = sleep(self.seconds.map_or(Duration::MAX, Duration::from_secs)) => {}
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
    options: Options,
}

impl Shop {
    async fn open(folder: &Path) -> Result<Self> {
        let password = Alphanumeric.sample_string(&mut rand::rng(), 16);
        let server = blocking(move || Postgres::builder().password(&password).start()).await.map_err(|error| {
            error.with_fix("install the PostgreSQL server package; in a checkout, scripts/demo does that")
        })?;
        heading(&format!("A throw-away PostgreSQL {} holds a small shop. This is its wakeline.toml", server.major()))?;
        let file = include_str!("wakeline.toml");
        terminal::write(&paint(DIM, file))?;
        let path = folder.join(config::DEFAULT_FILE);
        fs::write(&path, file.replace("${SHOP_URL}", &server.url())).map_err(Error::failed)?;
        let shop = Self { server: Arc::new(server), options: Options { config: Some(path), ..Options::default() } };
        shop.sql(include_str!("shop.sql")).await?;
        Ok(shop)
    }

    async fn sql(&self, script: &str) -> Result<String> {
        let (server, script) = (self.server.clone(), script.to_owned());
        blocking(move || server.sql(&script)).await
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

fn heading(text: &str) -> Result<()> {
    terminal::print(format_args!("\n{}", paint(BOLD, text)))
}

fn prompt(line: &str) -> Result<()> {
    terminal::print(format_args!("\n{} {line}", paint(DIM, "$")))
}
