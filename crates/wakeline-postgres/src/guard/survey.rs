//! Finds the databases that Wakeline captures, and each host's role.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use futures::future::join_all;
use jiff::Timestamp;
use serde::Deserialize;
use tokio::time::timeout;
use wakeline_core::{
    Error, Result,
    health::{Guarded, Slot, Survey},
};

use super::{PgWard, lag::LogTimes};
use crate::connection::{Connection, Host, Purpose, Settings};

/// A host that is down must not hold up the others for longer than this.
const CONNECT_PATIENCE: Duration = Duration::from_secs(5);
/// Above the session's statement timeout, so that it is met only when the server has gone silent.
const PATIENCE: Duration = Duration::from_secs(25);

/// Every host of one URL.
pub struct Replicas {
    settings: Arc<Settings>,
    log_times: Arc<LogTimes>,
}

pub struct Node {
    pub host: Host,
    pub connection: Connection,
    pub state: State,
}

#[derive(Deserialize)]
pub struct State {
    pub now: Timestamp,
    pub role: String,
    pub is_standby: bool,
    pub major: u32,
    timeline: Option<String>,
    pub is_set_up: bool,
    pub is_logical: bool,
    pub gives_feedback: bool,
    pub physical_slot: Option<String>,
    pub is_receiving: bool,
    pub slot: Option<Slot>,
    pub failover_slot: Option<Slot>,
    pub is_failover_slot_synced: bool,
}

impl Node {
    pub fn name(&self) -> String {
        self.host.to_string()
    }

    pub async fn refresh(&mut self) -> Result<()> {
        self.state = self.connection.row(sql!("guard/node"), &[]).await?;
        Ok(())
    }
}

impl Replicas {
    pub fn new(settings: Arc<Settings>) -> Self {
        Self { settings, log_times: Arc::default() }
    }

    /// For when capture has been turned off, and no guard may be left to do it: such a slot holds WAL for ever.
    pub async fn drop_standby_slots(&self, database: &str) {
        let mut survey = Survey::default();
        for mut node in self.visit_all(&self.settings.hosts, database, &mut survey).await {
            if let Err(failure) = node.connection.script(sql!("guard/drop_slot")).await {
                survey.unreachable.push((node.name(), failure.error));
            }
        }
        for (host, error) in survey.unreachable {
            tracing::warn!("{host} may still have a slot named wakeline_…, which you should drop: {}", error.message);
        }
    }

    async fn visit(&self, host: &Host, database: &str) -> Result<Node> {
        let visit = async {
            let mut connection = Connection::open(&self.settings, host, database, Purpose::Queries).await?;
            connection.patience = Some(PATIENCE);
            connection.script(sql!("guard/session")).await?;
            let state = connection.row(sql!("guard/node"), &[]).await?;
            Ok(Node { host: host.clone(), connection, state })
        };
        let silent = |_| Error::transient(format!("no answer within {CONNECT_PATIENCE:?}"));
        timeout(CONNECT_PATIENCE, visit).await.map_err(silent)?
    }

    /// Returns the hosts that answer, and adds the others to the survey.
    async fn visit_all(&self, hosts: &[Host], database: &str, survey: &mut Survey) -> Vec<Node> {
        let mut nodes = Vec::new();
        for (host, visit) in hosts.iter().zip(join_all(hosts.iter().map(|host| self.visit(host, database))).await) {
            match visit {
                Ok(node) => nodes.push(node),
                Err(error) => survey.unreachable.push((host.to_string(), error)),
            }
        }
        nodes
    }

    fn add_ward(&self, name: &str, mut nodes: Vec<Node>, survey: &mut Survey) {
        let has_traces = |state: &State| {
            state.is_set_up || state.failover_slot.is_some() || state.is_standby && state.slot.is_some()
        };
        if nodes.iter().any(|node| has_traces(&node.state)) {
            let silent = self.settings.hosts.len() - nodes.len();
            // Of two primaries, the one on the later timeline is the one that was promoted.
            nodes.sort_by(|a, b| a.state.timeline.cmp(&b.state.timeline));
            let primary = nodes.pop_if(|node| !node.state.is_standby);
            let log_times = self.log_times.clone();
            survey.wards.push(Box::new(PgWard {
                settings: self.settings.clone(),
                name: name.to_owned(),
                primary,
                standbys: nodes,
                silent,
                log_times,
            }));
        }
    }
}

#[async_trait]
impl Guarded for Replicas {
    async fn survey(&self, only: Option<&str>) -> Survey {
        let mut survey = Survey::default();
        let entrance = only.or(self.settings.database.as_deref()).unwrap_or("postgres");
        let mut nodes = self.visit_all(&self.settings.hosts, entrance, &mut survey).await;
        if only.is_some() {
            self.add_ward(entrance, nodes, &mut survey);
            return survey;
        }
        let hosts: Vec<_> = nodes.iter().map(|node| node.host.clone()).collect();
        let Some(node) = nodes.iter_mut().min_by_key(|node| node.state.is_standby) else { return survey };
        match node.connection.value::<Vec<String>>(sql!("guard/databases"), &[]).await {
            Ok(names) => {
                for name in &names {
                    let nodes = self.visit_all(&hosts, name, &mut survey).await;
                    self.add_ward(name, nodes, &mut survey);
                }
            }
            Err(failure) => survey.unreachable.push((node.name(), failure.error)),
        }
        survey
    }
}
