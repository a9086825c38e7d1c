//! Availability Groups. A secondary holds the primary's database as it was when data last moved.

use std::sync::Arc;

use crate::cdc::Reader;
use crate::error::Result;
use crate::store::{Database, Lsn, Platform, World};
use crate::types::{Value, same};

#[derive(Clone)]
pub struct Replica {
    pub id: Value,
    pub node: usize,
    pub asynchronous: bool,
    pub suspended: bool,
}

#[derive(Clone)]
pub struct Group {
    pub id: Value,
    pub name: String,
    pub primary: usize,
    pub databases: Vec<String>,
    pub replicas: Vec<Replica>,
    /// Who may read secondaries: `all`, `read_only` or `no`.
    pub readable: String,
}

impl Group {
    pub fn replica(&self, node: usize) -> Option<&Replica> {
        self.replicas.iter().find(|replica| replica.node == node)
    }
}

impl World {
    pub fn group_of(&self, node: usize, database: &str) -> Option<&Group> {
        self.groups
            .iter()
            .find(|group| group.replica(node).is_some() && group.databases.iter().any(|name| same(name, database)))
    }

    pub fn group_named(&mut self, name: &str) -> Result<&mut Group> {
        let group = self.groups.iter_mut().find(|group| same(&group.name, name));
        group.ok_or_else(|| error!(15151, "The availability group '{name}' does not exist."))
    }

    /// `None` outside any group.
    pub fn is_primary(&self, node: usize, database: &str) -> Option<bool> {
        self.group_of(node, database).map(|group| group.primary == node)
    }

    pub fn is_receiving(&self, replica: &Replica) -> bool {
        !replica.suspended && !self.nodes[replica.node].down
    }

    /// The secondaries of a database whose primary is this node, and what each has.
    pub fn secondaries(&self, node: usize, database: &str) -> impl Iterator<Item = (&Replica, &Database)> {
        let replicas = self
            .group_of(node, database)
            .filter(|group| group.primary == node)
            .into_iter()
            .flat_map(|group| &group.replicas);
        let others = replicas.filter(move |replica| replica.node != node);
        others.filter_map(move |replica| Some((replica, &*self.nodes[replica.node].hosted(database)?.data)))
    }

    /// The end of the log that capture may read: what every secondary has. Trace flag 1448 excuses asynchronous ones.
    pub fn hardened(&self, node: usize, database: &Database) -> (Lsn, u64) {
        let excused = self.nodes[node].trace_flags.contains(&1448);
        let awaited = self.secondaries(node, &database.name).filter(|(replica, _)| !(excused && replica.asynchronous));
        awaited
            .fold((database.log.end, database.log.written), |end, (_, data)| end.min((data.log.end, data.log.written)))
    }

    pub fn replicate(&mut self, database: &str) {
        for group in self.groups.clone().iter().filter(|group| group.databases.iter().any(|name| same(name, database)))
        {
            let Some(data) = self.nodes[group.primary].hosted(database).map(|hosted| hosted.data.clone()) else {
                continue;
            };
            for replica in &group.replicas {
                if self.is_receiving(replica)
                    && let Ok(hosted) = self.nodes[replica.node].hosted_mut(database)
                {
                    hosted.data = data.clone();
                }
            }
        }
    }

    pub fn replicate_all(&mut self) {
        let databases: Vec<_> = self.groups.iter().flat_map(|group| group.databases.clone()).collect();
        databases.iter().for_each(|database| self.replicate(database));
    }

    pub fn ensure_readable(&self, node: usize, database: &str, read_only_intent: bool) -> Result<()> {
        let Some(group) = self.group_of(node, database).filter(|group| group.primary != node) else { return Ok(()) };
        ensure!(
            group.readable != "no",
            976,
            "The target database, '{database}', is in an availability group and is not accessible."
        );
        let allowed = group.readable == "all" || read_only_intent;
        ensure!(
            allowed,
            978,
            "The target database ('{database}') is accessible only when the application intent is read only."
        );
        Ok(())
    }

    /// The port that a listener routes read-only connections to.
    pub fn readable_secondary(&self, group: &str) -> Option<u16> {
        let group = self.groups.iter().find(|own| same(&own.name, group) && own.readable != "no")?;
        let mut nodes = group
            .replicas
            .iter()
            .filter(|replica| replica.node != group.primary)
            .map(|replica| &self.nodes[replica.node]);
        nodes.find(|node| !node.down).map(|node| node.port)
    }

    pub fn add_group(&mut self, group: Group) -> Result<()> {
        ensure!(
            self.group_named(&group.name).is_err(),
            41042,
            "The availability group '{}' already exists.",
            group.name
        );
        ensure!(group.replica(group.primary).is_some(), 35237, "None of the specified replicas is this node.");
        for name in &group.databases {
            ensure!(
                self.group_of(group.primary, name).is_none(),
                35280,
                "Database '{name}' is already in an availability group."
            );
            let (now, data) = (self.now(), &mut self.nodes[group.primary].hosted_mut(name)?.data);
            let own = Arc::make_mut(data);
            own.options.insert("RECOVERY".into(), "FULL".into());
            own.log.backup.get_or_insert((own.log.written, now));
            let data = data.clone();
            for replica in group.replicas.iter().filter(|replica| replica.node != group.primary) {
                let node = &mut self.nodes[replica.node];
                // A database's id differs between nodes, as it often does on real ones.
                let id = node.databases.iter().map(|hosted| hosted.id).max().unwrap_or(0) + 1 + replica.node as i32;
                node.host(data.clone());
                node.hosted_mut(name)?.id = id;
            }
        }
        self.groups.push(group);
        Ok(())
    }

    /// Makes a node the primary with whatever it has. `caller` keeps its connection.
    pub fn fail_over(&mut self, name: &str, to: usize, allow_loss: bool, caller: i32) -> Result<()> {
        let group = self.group_named(name)?.clone();
        let replica = group.replica(to).ok_or_else(|| error!(41122, "The node hosts no replica of '{name}'."))?;
        ensure!(!self.nodes[to].down, 41122, "Cannot fail over to a node that is down.");
        let synchronized = self.is_receiving(replica) && !replica.asynchronous && !self.nodes[group.primary].down;
        ensure!(allow_loss || synchronized, 41142, "The availability replica for '{name}' is not synchronized.");
        if to == group.primary {
            return Ok(());
        }
        for database in &group.databases {
            let (old, forks) =
                (self.nodes[group.primary].hosted_mut(database)?.data.log.end, self.switch("recovery_changes_fork"));
            self.nodes[group.primary].hosted_mut(database)?.reader = Reader::default();
            let hosted = self.nodes[to].hosted_mut(database)?;
            if hosted.data.log.end < old && forks {
                Arc::make_mut(&mut hosted.data).recovery_fork = Value::new_guid();
            }
            if self.platform == Platform::Rds || self.switch("jobs_fail_over") {
                self.move_cdc_jobs(database, group.primary, to)?;
            }
        }
        let involved =
            |node: usize, database: &String| [group.primary, to].contains(&node) && group.databases.contains(database);
        self.disconnect(|id, peer| id != caller && involved(peer.node, &peer.database));
        let own = self.group_named(name)?;
        own.primary = to;
        own.replicas.iter_mut().for_each(|replica| replica.suspended &= replica.node != to);
        self.replicate_all();
        Ok(())
    }
}
