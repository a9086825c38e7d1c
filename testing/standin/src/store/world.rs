//! The nodes, their databases and the clock.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering};

use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::{Database, Login};
use crate::cdc::Reader;
use crate::error::Result;
use crate::server::agent::Agent;
use crate::server::controls::Injection;
use crate::server::groups::Group;
use crate::session::Peer;
use crate::session::locks::Locks;
use crate::types::temporal::{self, MINUTE, YEAR_1970};
use crate::types::{Collation, same};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Platform {
    #[default]
    SqlServer,
    AzureSqlDatabase,
    ManagedInstance,
    Rds,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Edition {
    #[default]
    Developer,
    Standard,
    Express,
}

/// A database as one node has it.
#[derive(Clone)]
pub struct Hosted {
    pub id: i32,
    pub data: Arc<Database>,
    pub reader: Reader,
}

#[derive(Clone, Default)]
pub struct Node {
    pub name: String,
    pub port: u16,
    pub down: bool,
    pub started: i64,
    pub databases: Vec<Hosted>,
    pub logins: Vec<Login>,
    pub agent: Agent,
    /// Each option's configured value, and the value in use.
    pub configuration: BTreeMap<String, (i64, i64)>,
    pub trace_flags: Vec<i64>,
    /// Mount points and their sizes.
    pub volumes: BTreeMap<String, u64>,
    /// Where this node sends every login.
    pub redirect: Option<u16>,
    pub injections: Vec<Injection>,
}

#[derive(Clone)]
pub struct World {
    pub platform: Platform,
    pub edition: Edition,
    /// The product's year.
    pub version: u16,
    pub zone: TimeZone,
    /// Ticks by which the clock has been moved.
    pub skew: i64,
    pub switches: BTreeMap<&'static str, bool>,
    pub nodes: Vec<Node>,
    pub groups: Vec<Group>,
    /// Access tokens and their logins.
    pub tokens: BTreeMap<String, String>,
    /// Full backups by path, with the node that made each.
    pub backups: BTreeMap<String, (usize, Arc<Database>)>,
    pub sessions: BTreeMap<i32, Peer>,
    pub locks: Locks,
    pub last_object_id: Arc<AtomicI32>,
}

impl Node {
    pub fn hosted(&self, database: &str) -> Option<&Hosted> {
        self.databases.iter().find(|hosted| same(&hosted.data.name, database))
    }

    pub fn hosted_mut(&mut self, database: &str) -> Result<&mut Hosted> {
        let hosted = self.databases.iter_mut().find(|hosted| same(&hosted.data.name, database));
        hosted.ok_or_else(|| error!(911, "Database '{database}' does not exist."))
    }

    /// Adds a database under the lowest free id, or replaces the one of that name.
    pub fn host(&mut self, data: Arc<Database>) {
        if let Ok(hosted) = self.hosted_mut(&data.name) {
            (hosted.data, hosted.reader) = (data, Reader::default());
        } else if let Some(id) = (1..).find(|id| self.databases.iter().all(|hosted| hosted.id != *id)) {
            self.databases.push(Hosted { id, data, reader: Reader::default() });
        }
    }

    pub fn login(&self, name: &str) -> Option<&Login> {
        self.logins.iter().find(|login| same(&login.name, name))
    }

    /// The mount point that holds a path, its size and its free bytes.
    pub fn volume(&self, path: &str) -> (&str, u64, u64) {
        let mount_of = |path: &str| self.volumes.iter().rfind(|volume| path.starts_with(volume.0));
        let Some((mount, size)) = mount_of(path) else { return ("", 1 << 40, 1 << 40) };
        let logs = self.databases.iter().map(|hosted| &hosted.data.log);
        let files = logs.flat_map(|log| log.files.iter().chain([&log.data_file]));
        let used: u64 = files.filter(|file| mount_of(&file.path) == Some((mount, size))).map(|file| file.size).sum();
        (mount, *size, size.saturating_sub(used))
    }
}

impl World {
    pub fn utc(&self) -> i64 {
        YEAR_1970 + (Timestamp::now().as_nanosecond() / 100) as i64 + self.skew
    }

    /// A zone's minutes ahead of UTC at that moment.
    pub fn offset_in(zone: &TimeZone, utc: i64) -> i16 {
        let moment = Timestamp::from_second((utc - YEAR_1970) / temporal::SECOND).unwrap_or(Timestamp::MAX);
        (zone.to_offset(moment).seconds() / 60) as i16
    }

    pub fn local(&self, utc: i64) -> i64 {
        utc + i64::from(Self::offset_in(&self.zone, utc)) * MINUTE
    }

    /// The server's local time.
    pub fn now(&self) -> i64 {
        self.local(self.utc())
    }

    pub fn switch(&self, name: &str) -> bool {
        self.switches[name]
    }

    pub fn is_azure_database(&self) -> bool {
        self.platform == Platform::AzureSqlDatabase
    }

    pub fn major_version(&self) -> u8 {
        match self.platform {
            Platform::AzureSqlDatabase | Platform::ManagedInstance => 12,
            _ => 12 + [2016, 2017, 2019, 2022, 2025].iter().filter(|year| **year <= self.version).count() as u8,
        }
    }

    pub fn new_object_id(&self) -> i32 {
        self.last_object_id.fetch_add(57, Ordering::Relaxed)
    }

    pub fn node_named(&self, name: &str) -> Result<usize> {
        let node = self.nodes.iter().position(|node| same(&node.name, name));
        node.ok_or_else(|| error!(50000, "There is no node named '{name}'."))
    }

    pub fn new_database(&self, name: &str, collation: &'static Collation) -> Database {
        let mut database = Database::new(name, collation, self.now());
        if self.is_azure_database() {
            let on = [
                ("ALLOW_SNAPSHOT_ISOLATION", "ON"),
                ("READ_COMMITTED_SNAPSHOT", "ON"),
                ("SERVICE_OBJECTIVE", "GP_Gen5_2"),
            ];
            database.options.extend(on.map(|(name, value)| (name.into(), value.into())));
        }
        database
    }

    pub fn ensure_writable(&self, node: usize, database: &Database) -> Result<()> {
        let name = &database.name;
        let writable = self.is_primary(node, name) != Some(false) && database.option("READ_ONLY") != "ON";
        ensure!(writable, 3906, "Failed to update database \"{name}\" because the database is read-only.");
        Ok(())
    }

    /// Changes a database in place, and sends the result to its secondaries.
    pub fn alter<T>(&mut self, node: usize, name: &str, change: impl FnOnce(&mut Database) -> Result<T>) -> Result<T> {
        let outcome = change(Arc::make_mut(&mut self.nodes[node].hosted_mut(name)?.data));
        self.replicate(name);
        outcome
    }

    /// The offset from which log must be kept for other readers, and the reason.
    pub fn log_hold(&self, node: usize, database: &Database) -> (u64, &'static str) {
        let replicas =
            self.secondaries(node, &database.name).map(|(_, data)| (data.log.written, "AVAILABILITY_REPLICA"));
        let capture = database.cdc.as_ref().and_then(|cdc| cdc.unread_from()).map(|offset| (offset, "REPLICATION"));
        let held = capture.into_iter().chain(replicas).filter(|hold| hold.0 < database.log.written);
        held.min_by_key(|hold| hold.0).unwrap_or((database.log.written, "NOTHING"))
    }

    /// As `log_hold`, but counting log backups too.
    pub fn log_wait(&self, node: usize, database: &Database) -> (u64, &'static str) {
        let hold = self.log_hold(node, database);
        match database.log.backup {
            Some((offset, _)) if offset < hold.0 => (offset, if hold.1 == "NOTHING" { "LOG_BACKUP" } else { hold.1 }),
            _ => hold,
        }
    }

    /// Frees what log it can and makes room for a write, or fails as a full log does.
    pub fn reserve_log(&mut self, node: usize, name: &str, bytes: u64) -> Result<()> {
        let data = self.nodes[node].hosted_mut(name)?.data.clone();
        let (mut log, (offset, reason)) = (data.log.clone(), self.log_wait(node, &data));
        log.truncate(offset);
        let fits = log.reserve(bytes, |path| self.nodes[node].volume(path).2);
        // A write that is too large by itself rolls back and leaves the log as empty as it was.
        log.full &= log.truncated < log.written;
        if (log.truncated, log.full, log.size()) != (data.log.truncated, data.log.full, data.log.size()) {
            drop(data);
            Arc::make_mut(&mut self.nodes[node].hosted_mut(name)?.data).log = log;
        }
        let reason = if reason == "NOTHING" { "ACTIVE_TRANSACTION" } else { reason };
        ensure!(fits, 9002, "The transaction log for database '{name}' is full due to '{reason}'.");
        Ok(())
    }
}
