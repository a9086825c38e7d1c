//! What `run --listen` serves: the dashboard, `/metrics` and `/healthz`.
//!
//! `monitor` keeps what the guard and the checkpoints last said, `verdict` judges it, and the rest presents it.
//! A request reads only that memory, so no visitor can put load on a database or change anything.

mod access;
mod chart;
mod metrics;
mod monitor;
mod page;
mod server;
mod verdict;

use std::{
    env,
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
};

use tokio::{net::TcpListener, sync::watch};
use wakeline_core::{Error, Result};
use wakeline_guard::Report;

use self::access::Access;
use crate::project::Project;

pub const DEFAULT_PORT: u16 = 8425;

#[derive(Default, clap::Args)]
#[group(skip)]
pub struct Args {
    /// Serve the dashboard, /metrics and /healthz on a port or IP:PORT [default: 127.0.0.1:8425]. Any address but
    /// loopback needs a token in WAKELINE_TOKEN
    #[arg(long, value_name = "ADDRESS", value_parser = address, conflicts_with = "once")]
    listen: Option<Option<SocketAddr>>,
    /// Answer to this host name too, besides localhost and IP addresses
    #[arg(long, value_name = "NAME", value_delimiter = ',', requires = "listen")]
    allow_host: Vec<String>,
}

impl Args {
    pub async fn open(&self) -> Result<Option<Site>> {
        let Some(address) = self.listen else { return Ok(None) };
        let address = address.unwrap_or(loopback(DEFAULT_PORT));
        let access = Access::new(address.ip(), env::var("WAKELINE_TOKEN").ok(), &self.allow_host)?;
        Site::bind(address, access).await.map(Some)
    }
}

fn loopback(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let port = text.trim_start_matches("localhost").trim_start_matches(':');
    port.parse().map(loopback).or(text.parse()).map_err(|_| "write it like 8425, 0.0.0.0:8425 or [::1]:8425")
}

/// A port that is bound, and not yet served.
pub struct Site {
    listener: TcpListener,
    access: Access,
    pub url: String,
}

impl Site {
    /// On loopback, with no token. Port 0 means any that is free.
    pub async fn local(port: u16) -> Result<Self> {
        Self::bind(loopback(port), Access::default()).await
    }

    async fn bind(address: SocketAddr, access: Access) -> Result<Self> {
        let listener = TcpListener::bind(address).await.map_err(|error| {
            Error::usage(format!("cannot listen on {address}: {error}")).with_fix("give --listen another address")
        })?;
        let url = format!("http://{}/", listener.local_addr().map_err(Error::failed)?);
        Ok(Self { listener, access, url })
    }

    /// Serves until the process ends. With no guard's `reports` to follow, it observes the databases itself.
    pub fn serve(self, project: &Project, reports: Option<watch::Receiver<Arc<Report>>>) -> Result<()> {
        let view = monitor::start(project, reports)?;
        tracing::info!("the dashboard is at {}", self.url);
        tokio::spawn(server::serve(self.listener, self.access, view));
        Ok(())
    }
}
