//! Locks between writers, and application locks. Readers take none unless a hint asks for one.

use std::collections::BTreeMap;

use crate::store::{Edit, Sorted};
use crate::types::Row;

#[derive(Clone, PartialEq)]
pub enum Resource {
    Table(i32),
    Application(String),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Shared,
    /// Exclusive on some rows.
    Rows,
    Exclusive,
}

#[derive(Clone)]
pub struct Lock {
    pub session: i32,
    /// The node and the database's name.
    pub place: (usize, String),
    pub resource: Resource,
    pub mode: Mode,
    /// Whether it outlives the transaction.
    pub lasting: bool,
    /// In key order.
    pub rows: Sorted<Row>,
}

impl Lock {
    pub fn new(session: i32, place: (usize, String), resource: Resource, mode: Mode) -> Self {
        Self { session, place, resource, mode, lasting: false, rows: Sorted::default() }
    }

    pub fn same_as(&self, other: &Self) -> bool {
        (self.session, &self.place, &self.resource, self.mode)
            == (other.session, &other.place, &other.resource, other.mode)
    }
}

#[derive(Clone, Default)]
pub struct Locks {
    pub held: Vec<Lock>,
    /// Which session each blocked one waits for.
    pub waits: BTreeMap<i32, i32>,
}

impl Locks {
    /// A session whose lock stands in the way. `edit` gives the rows of a `Mode::Rows` lock.
    pub fn blocker(&self, wanted: &Lock, edit: Option<&Edit>) -> Option<i32> {
        let conflicts = |held: &&Lock| match (held.mode, wanted.mode, edit) {
            (Mode::Shared, Mode::Shared, _) => false,
            (Mode::Rows, Mode::Rows, Some(Edit::Rows { table, changes, .. })) => {
                let mut rows = changes.iter().flat_map(|change| change.old.iter().chain(&change.new));
                rows.any(|row| table.find(&held.rows, &table.key, row).is_ok())
            }
            _ => true,
        };
        let rivals = |held: &&Lock| {
            held.session != wanted.session && (&held.place, &held.resource) == (&wanted.place, &wanted.resource)
        };
        self.held.iter().filter(rivals).find(conflicts).map(|held| held.session)
    }

    pub fn take(&mut self, lock: Lock, edit: Option<&Edit>) {
        let known = self.held.iter().position(|held| lock.mode == Mode::Rows && held.same_as(&lock));
        let mut lock = known.map_or(lock, |at| self.held.swap_remove(at));
        if let Some(Edit::Rows { table, changes, .. }) = edit {
            for row in changes.iter().flat_map(|change| change.old.iter().chain(&change.new)) {
                if let Err(at) = table.find(&lock.rows, &table.key, row) {
                    lock.rows.insert(at, row.clone());
                }
            }
        }
        self.held.push(lock);
    }

    pub fn release(&mut self, chosen: impl Fn(&Lock) -> bool) {
        self.held.retain(|lock| !chosen(lock));
    }

    pub fn would_deadlock(&self, session: i32, blocker: i32) -> bool {
        let chain = std::iter::successors(Some(blocker), |waiter| self.waits.get(waiter).copied());
        chain.take(self.waits.len() + 1).any(|waiter| waiter == session)
    }
}
