//! Starting and stopping a stand-in.

mod node;

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::ops::Deref;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering};
use std::sync::{Arc, Mutex};

pub use node::{Node, Rows};

use crate::server::{agent, switches::SWITCHES, zones};
use crate::session::Shared;
use crate::store::{self, Edition, Login, Platform, World};
use crate::tds::{self, Identity};
use crate::types::{Collation, same};

/// The password of `sa`.
pub const PASSWORD: &str = "StandIn-Passw0rd";

/// A thread with the stack that deeply nested T-SQL needs.
pub(crate) fn thread() -> std::thread::Builder {
    std::thread::Builder::new().stack_size(64 << 20)
}

pub struct Builder {
    nodes: usize,
    port: u16,
    platform: Platform,
    edition: Edition,
    version: u16,
    zone: String,
    switches: Vec<(String, bool)>,
    record: Option<PathBuf>,
}

impl Builder {
    /// Nodes are named `node1`, `node2` and so on. Only the first starts with the database `app`.
    pub fn nodes(self, nodes: usize) -> Self {
        Self { nodes, ..self }
    }

    /// The first node's port; the others follow it. By default the system picks free ones.
    pub fn port(self, port: u16) -> Self {
        Self { port, ..self }
    }

    pub fn platform(self, platform: Platform) -> Self {
        Self { platform, ..self }
    }

    pub fn edition(self, edition: Edition) -> Self {
        Self { edition, ..self }
    }

    /// The product's year, 2016 to 2025.
    pub fn version(self, version: u16) -> Self {
        Self { version, ..self }
    }

    pub fn time_zone(self, zone: &str) -> Self {
        Self { zone: zone.to_owned(), ..self }
    }

    /// Sets one of [`SWITCHES`].
    pub fn switch(mut self, name: &str, on: bool) -> Self {
        self.switches.push((name.to_owned(), on));
        self
    }

    /// Writes each distinct batch to `<folder>/<application name>/<hash>.sql`.
    pub fn record(self, folder: impl Into<PathBuf>) -> Self {
        Self { record: Some(folder.into()), ..self }
    }

    /// # Panics
    /// If a setting is wrong or a port is taken.
    pub fn start(self) -> StandIn {
        self.try_start().unwrap_or_else(|error| panic!("the stand-in cannot start: {error}"))
    }

    pub fn try_start(self) -> Result<StandIn, Box<dyn std::error::Error>> {
        let port = |at: usize| if self.port == 0 { 0 } else { self.port.saturating_add(at as u16) };
        let sockets = (0..self.nodes.max(1)).map(|at| TcpListener::bind((Ipv4Addr::LOCALHOST, port(at))));
        let sockets = sockets.collect::<Result<Vec<_>, _>>()?;
        let mut world = World {
            platform: self.platform,
            edition: self.edition,
            version: self.version,
            zone: zones::named(&self.zone)?,
            skew: 0,
            switches: SWITCHES.iter().map(|switch| (switch.0, switch.1)).collect(),
            nodes: Vec::new(),
            groups: Vec::new(),
            tokens: BTreeMap::new(),
            backups: BTreeMap::new(),
            sessions: BTreeMap::new(),
            locks: Default::default(),
            last_object_id: Arc::new(AtomicI32::new(901_578_250)),
        };
        self.switches.iter().try_for_each(|(name, on)| world.set_switch(name, *on))?;
        for socket in &sockets {
            add_node(&mut world, socket.local_addr()?.port());
        }
        let shared = Arc::new(Shared::new(world, self.record));
        let stand_in = StandIn {
            nodes: (0..sockets.len()).map(|index| Node::new(shared.clone(), index)).collect(),
            identity: Arc::new(Identity::new()?),
            stopped: Arc::default(),
            ports: Mutex::default(),
            shared: shared.clone(),
        };
        for (node, socket) in sockets.into_iter().enumerate() {
            stand_in.listen(socket, node, None)?;
        }
        let stopped = stand_in.stopped.clone();
        thread().spawn(move || {
            std::thread::scope(|scope| {
                while !stopped.load(Ordering::Relaxed) {
                    agent::tick(&shared, scope);
                    std::thread::sleep(agent::TICK);
                }
            });
        })?;
        Ok(stand_in)
    }
}

fn add_node(world: &mut World, port: u16) {
    let index = world.nodes.len();
    // The administrator of a managed service is no sysadmin.
    let is_managed = matches!(world.platform, Platform::AzureSqlDatabase | Platform::Rds);
    let rights = vec![if is_managed { "CONTROL SERVER" } else { "SYSADMIN" }.to_owned()];
    let options =
        [("max text repl size (B)", 65_536), ("show advanced options", 0), ("clr enabled", 0), ("Agent XPs", 1)];
    let mut node = store::Node {
        name: format!("node{}", index + 1),
        port,
        logins: vec![Login { name: "sa".into(), password: Some(PASSWORD.into()), rights }],
        configuration: options.into_iter().map(|(name, value)| (name.to_owned(), (value, value))).collect(),
        volumes: BTreeMap::from([("/".into(), 1 << 40)]),
        ..Default::default()
    };
    let system: &[&str] = match world.platform {
        Platform::AzureSqlDatabase => &["master", "tempdb"],
        Platform::Rds => &["master", "tempdb", "model", "msdb", "rdsadmin"],
        _ => &["master", "tempdb", "model", "msdb"],
    };
    for name in system.iter().copied().chain((index == 0).then_some("app")) {
        node.host(Arc::new(world.new_database(name, Collation::DEFAULT)));
    }
    world.nodes.push(node);
    world.start_node(index);
}

/// One or more servers. They stop when this is dropped. Its [`Node`] methods act on the first.
pub struct StandIn {
    shared: Arc<Shared>,
    nodes: Vec<Node>,
    identity: Arc<Identity>,
    stopped: Arc<AtomicBool>,
    /// Every port, with the group whose listener it is.
    ports: Mutex<Vec<(u16, Option<String>)>>,
}

impl StandIn {
    /// One node of SQL Server 2022 Developer, on UTC, with the database `app`.
    pub fn start() -> Self {
        Self::builder().start()
    }

    pub fn builder() -> Builder {
        Builder {
            nodes: 1,
            port: 0,
            platform: Platform::default(),
            edition: Edition::default(),
            version: 2022,
            zone: "UTC".into(),
            switches: Vec::new(),
            record: std::env::var_os("WAKELINE_STANDIN_RECORD").map(PathBuf::from),
        }
    }

    pub fn node(&self, index: usize) -> Node {
        self.nodes[index].clone()
    }

    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// A URL that lists every node.
    pub fn url(&self, database: &str) -> String {
        node::url("sa", PASSWORD, self.nodes.iter().map(Node::port), database)
    }

    pub fn certificate_pem(&self) -> &str {
        &self.identity.certificate
    }

    /// A port that leads to a group's primary, and routes read-only connections to a secondary.
    pub fn listener(&self, group: &str) -> u16 {
        let known = self.ports().iter().find(|port| port.1.as_deref() == Some(group)).map(|port| port.0);
        let open = || self.listen(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?, 0, Some(group.to_owned()));
        known.unwrap_or_else(|| open().expect("a loopback port is free"))
    }

    pub fn listener_url(&self, group: &str, database: &str) -> String {
        node::url("sa", PASSWORD, [self.listener(group)].into_iter(), database)
    }

    fn ports(&self) -> std::sync::MutexGuard<'_, Vec<(u16, Option<String>)>> {
        self.ports.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }

    fn listen(&self, socket: TcpListener, node: usize, group: Option<String>) -> std::io::Result<u16> {
        let port = socket.local_addr()?.port();
        self.ports().push((port, group.clone()));
        let (shared, identity, stopped) = (self.shared.clone(), self.identity.clone(), self.stopped.clone());
        std::thread::spawn(move || {
            for client in socket.incoming().flatten().take_while(|_| !stopped.load(Ordering::Relaxed)) {
                let (world, shared, identity, group) =
                    (shared.snapshot(), shared.clone(), identity.clone(), group.clone());
                let own = world.groups.iter().find(|own| group.as_ref().is_some_and(|name| same(name, &own.name)));
                let node = own.map_or(node, |own| own.primary);
                if !world.nodes[node].down {
                    // A client that gets no thread, or that breaks the protocol, sees its connection close.
                    let _ = thread().spawn(move || tds::serve(&shared, &identity, client, node, group.as_deref()));
                }
            }
        });
        Ok(port)
    }
}

impl Deref for StandIn {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.nodes[0]
    }
}

impl Drop for StandIn {
    fn drop(&mut self) {
        self.stopped.store(true, Ordering::Relaxed);
        self.shared.snapshot().disconnect(|_, _| true);
        for (port, _) in self.ports().iter() {
            // Wakes the thread that waits on the port, so that it ends.
            let _ = TcpStream::connect((Ipv4Addr::LOCALHOST, *port));
        }
    }
}
