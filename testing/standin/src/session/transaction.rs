//! Reading, writing and committing.
//!
//! A transaction works on a private copy of each database that it changes, and keeps its edits. When others have
//! committed since, the edits are applied again to their result; locks see to it that they still fit.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::{Arc, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::locks::{Lock, Mode, Resource};
use super::{Event, Output, Runner, Session};
use crate::error::{Reach, Result, SqlError};
use crate::query::Context;
use crate::store::{Database, Edit, World};
use crate::syntax::ast::TransactionAction;

/// Not an error: the statement must take `Session::wanted` and start again.
const NEEDS_LOCK: i32 = -1;

/// What one statement changes.
pub struct Plan {
    /// `None` for temporary tables and table variables.
    pub database: Option<String>,
    pub edits: Vec<Edit>,
}

impl Plan {
    pub fn new(cx: Context, edits: impl IntoIterator<Item = Edit>) -> Self {
        Self { database: Some(cx.database.name.clone()), edits: edits.into_iter().collect() }
    }
}

#[derive(Clone)]
struct View {
    base: Arc<Database>,
    data: Arc<Database>,
    edits: Vec<Edit>,
}

#[derive(Default)]
pub struct Transaction {
    pub depth: i32,
    pub doomed: bool,
    began: i64,
    views: BTreeMap<String, View>,
    savepoints: Vec<(String, BTreeMap<String, View>)>,
    /// Whether data has been read, which fixes a snapshot.
    has_read: Cell<bool>,
}

impl View {
    fn new(base: &Arc<Database>) -> Self {
        Self { base: base.clone(), data: base.clone(), edits: Vec::new() }
    }

    fn rebase(&mut self, current: &Arc<Database>) -> Result<()> {
        if !Arc::ptr_eq(&self.base, current) {
            let mut data = current.clone();
            for edit in &self.edits {
                edit.apply(Arc::make_mut(&mut data))
                    .map_err(|error| SqlError { reach: Reach::Transaction, ..error })?;
            }
            (self.base, self.data) = (current.clone(), data);
        }
        Ok(())
    }
}

impl Session {
    /// A database with this session's own changes.
    pub fn view<'a>(&'a self, world: &'a World, name: &str) -> Option<&'a Database> {
        let committed = &world.nodes[self.node].hosted(name)?.data;
        let own = self.transaction.as_ref().and_then(|transaction| transaction.views.get(&committed.name));
        Some(own.map_or(committed, |view| &view.data))
    }

    fn refresh(&mut self, world: &World) -> Result<()> {
        let (node, snapshot) = (&world.nodes[self.node], self.settings.snapshot);
        let Some(transaction) = self.transaction.as_mut().filter(|open| !(snapshot && open.has_read.get())) else {
            return Ok(());
        };
        if let Some(hosted) = node.hosted(&self.database).filter(|_| snapshot) {
            transaction.views.entry(hosted.data.name.clone()).or_insert_with(|| View::new(&hosted.data));
        }
        transaction
            .views
            .iter_mut()
            .try_for_each(|(name, view)| node.hosted(name).map_or(Ok(()), |hosted| view.rebase(&hosted.data)))
    }

    pub fn fix_snapshot(&self) {
        self.transaction.as_ref().inspect(|transaction| transaction.has_read.set(true));
    }

    /// Notes that a statement reads a table, and asks for any lock that its hints call for.
    pub fn note_read(&self, cx: Context, table: i32, hints: &[String]) -> Result<()> {
        let name = &cx.database.name;
        let secondary = cx.world.is_primary(self.node, name) == Some(false);
        let allowed = !self.settings.snapshot || secondary || cx.database.option("ALLOW_SNAPSHOT_ISOLATION") == "ON";
        ensure!(
            allowed,
            3952,
            "Snapshot isolation transaction failed accessing database '{name}' because it is not allowed."
        );
        let hinted = |words: &[&str]| hints.iter().any(|hint| words.contains(&hint.as_str()));
        let mode = match (
            hinted(&["TABLOCKX", "XLOCK", "UPDLOCK"]),
            hinted(&["HOLDLOCK", "SERIALIZABLE", "REPEATABLEREAD"]),
        ) {
            (true, _) => Some(Mode::Exclusive),
            (_, shared) => shared.then_some(Mode::Shared),
        };
        if let Some(mode) = mode.filter(|_| self.transaction.is_some()) {
            let lock = Lock::new(self.id, (self.node, name.clone()), Resource::Table(table), mode);
            if !cx.world.locks.held.iter().any(|held| held.same_as(&lock)) {
                self.wanted.replace(Some(lock));
                fail!(NEEDS_LOCK, "The statement needs a lock.");
            }
        }
        self.fix_snapshot();
        Ok(())
    }
}

impl<'a> Runner<'a> {
    /// Waits a little for a session to release something, or fails if waiting is over.
    fn wait(
        &mut self,
        mut world: MutexGuard<'a, Arc<World>>,
        blocker: i32,
        since: Instant,
        timeout: Option<i64>,
    ) -> Result<()> {
        let id = self.session.id;
        let expired = timeout.is_some_and(|limit| since.elapsed().as_millis() as i64 >= limit);
        ensure!(!expired, 1222, "Lock request time out period exceeded.");
        let deadlock = world.locks.would_deadlock(id, blocker);
        ensure!(
            !deadlock,
            1205,
            "Transaction (Process ID {id}) was deadlocked and has been chosen as the deadlock victim."
        );
        Arc::make_mut(&mut world).locks.waits.insert(id, blocker);
        (world, _) =
            self.shared.released.wait_timeout(world, Duration::from_millis(20)).unwrap_or_else(PoisonError::into_inner);
        Arc::make_mut(&mut world).locks.waits.remove(&id);
        drop(world);
        self.out.check()
    }

    /// Takes a lock, and says whether that meant waiting.
    pub fn acquire(&mut self, lock: Lock, timeout: Option<i64>) -> Result<bool> {
        let (since, mut waited) = (Instant::now(), false);
        loop {
            let mut world = self.shared.lock();
            let Some(blocker) = world.locks.blocker(&lock, None) else {
                Arc::make_mut(&mut world).locks.take(lock, None);
                return Ok(waited);
            };
            self.wait(world, blocker, since, timeout)?;
            waited = true;
        }
    }

    /// Takes the lock that an attempt asked for, or passes on its real error.
    fn recover(&mut self, error: SqlError) -> Result<()> {
        let lock = self.session.wanted.take().filter(|_| error.number == NEEDS_LOCK).ok_or(error)?;
        self.acquire(lock, self.session.settings.lock_timeout).map(drop)
    }

    /// Reads a snapshot, holding up nobody.
    pub fn read<T>(&mut self, mut read: impl FnMut(Context, &mut dyn Output) -> Result<T>) -> Result<T> {
        loop {
            let world = self.shared.snapshot();
            self.session.refresh(&world)?;
            match read(Context::new(&world, self.session)?, self.out) {
                Err(error) => self.recover(error)?,
                outcome => return outcome,
            }
        }
    }

    /// Plans and applies one statement's changes, all or none. Planning repeats after each wait for a lock.
    pub fn change(&mut self, mut plan: impl FnMut(Context) -> Result<Plan>) -> Result<()> {
        let since = Instant::now();
        if self.session.settings.implicit_transactions && self.session.transaction.is_none() {
            self.transaction(TransactionAction::Begin, None)?;
        }
        loop {
            let mut world = self.shared.lock();
            self.session.refresh(&world)?;
            let (name, edits) = match plan(Context::new(&world, self.session)?) {
                Ok(Plan { database: Some(name), edits }) => (name, edits),
                Ok(Plan { edits, .. }) => {
                    let mut scratch = self.session.scratch.clone();
                    edits.iter().try_for_each(|edit| edit.apply(&mut scratch))?;
                    self.session.scratch = scratch;
                    return Ok(());
                }
                Err(error) => {
                    drop(world);
                    self.recover(error)?;
                    continue;
                }
            };
            let lock = |edit: &Edit| {
                let mode = if matches!(edit, Edit::Rows { .. }) { Mode::Rows } else { Mode::Exclusive };
                Some(Lock::new(
                    self.session.id,
                    (self.session.node, name.clone()),
                    Resource::Table(edit.table()?),
                    mode,
                ))
            };
            let locks: Vec<_> = edits.iter().filter_map(|edit| Some((lock(edit)?, edit))).collect();
            match locks.iter().find_map(|(lock, edit)| world.locks.blocker(lock, Some(edit))) {
                Some(blocker) => self.wait(world, blocker, since, self.session.settings.lock_timeout)?,
                None => {
                    let world = Arc::make_mut(&mut world);
                    self.apply(world, &name, &edits)?;
                    if self.session.transaction.is_some() {
                        locks.into_iter().for_each(|(lock, edit)| world.locks.take(lock, Some(edit)));
                    }
                    return Ok(());
                }
            }
        }
    }

    fn apply(&mut self, world: &mut World, name: &str, edits: &[Edit]) -> Result<()> {
        let node = self.session.node;
        let committed = world.nodes[node].hosted_mut(name)?.data.clone();
        world.ensure_writable(node, &committed)?;
        let doomed = self.session.transaction.as_ref().is_some_and(|transaction| transaction.doomed);
        ensure!(
            !doomed,
            3930,
            "The current transaction cannot be committed and cannot write to the log. Roll it back."
        );
        if edits.is_empty() {
            return Ok(());
        }
        world.reserve_log(node, name, edits.iter().map(Edit::log_bytes).sum())?;
        let committed = &world.nodes[node].hosted_mut(name)?.data;
        let Some(transaction) = &mut self.session.transaction else {
            let mut data = Database::clone(committed);
            edits.iter().try_for_each(|edit| edit.apply(&mut data))?;
            return Self::publish(world, node, data, edits.to_vec(), world.now());
        };
        let view = transaction.views.entry(name.to_owned()).or_insert_with(|| View::new(committed));
        let mut data = Database::clone(&view.data);
        edits.iter().try_for_each(|edit| edit.apply(&mut data))?;
        view.data = Arc::new(data);
        view.edits.extend_from_slice(edits);
        Ok(())
    }

    fn publish(world: &mut World, node: usize, mut data: Database, edits: Vec<Edit>, began: i64) -> Result<()> {
        data.commit(edits, began, world.now(), world.utc());
        if !world.switch("new_instance_has_no_start") {
            data.cdc.iter_mut().for_each(|cdc| cdc.start_instances(data.log.end));
        }
        let name = data.name.clone();
        world.nodes[node].hosted_mut(&name)?.data = Arc::new(data);
        world.replicate(&name);
        Ok(())
    }

    pub fn transaction(&mut self, action: TransactionAction, name: Option<&str>) -> Result<()> {
        use TransactionAction::*;
        let Some(open) = &mut self.session.transaction else {
            let began = self.shared.snapshot().now();
            return match action {
                Begin => {
                    self.session.transaction = Some(Transaction { depth: 1, began, ..Transaction::default() });
                    self.out.send(Event::Begin)
                }
                Commit => fail!(3902, "The COMMIT TRANSACTION request has no corresponding BEGIN TRANSACTION."),
                Rollback => fail!(3903, "The ROLLBACK TRANSACTION request has no corresponding BEGIN TRANSACTION."),
                Save => fail!(628, "Cannot issue SAVE TRANSACTION when there is no active transaction."),
            };
        };
        match (action, open.savepoints.iter().rfind(|savepoint| Some(savepoint.0.as_str()) == name)) {
            (Begin, _) => open.depth += 1,
            (Save, _) => open.savepoints.push((name.unwrap_or_default().to_owned(), open.views.clone())),
            (Rollback, Some(savepoint)) => open.views = savepoint.1.clone(),
            (Commit, _) if open.doomed => fail!(3930, "The current transaction cannot be committed. Roll it back."),
            (Commit, _) if open.depth > 1 => open.depth -= 1,
            (Commit | Rollback, _) => return self.end(matches!(action, Commit)),
        }
        Ok(())
    }

    /// Ends the transaction, if one is open.
    pub fn end(&mut self, commit: bool) -> Result<()> {
        let Some(Transaction { views, began, .. }) = self.session.transaction.take() else { return Ok(()) };
        let (id, node) = (self.session.id, self.session.node);
        let outcome = self.shared.update(|world| {
            world.locks.release(|lock| lock.session == id && !lock.lasting);
            views.into_iter().filter(|(_, view)| commit && !view.edits.is_empty()).try_for_each(|(name, mut view)| {
                view.rebase(&world.nodes[node].hosted_mut(&name)?.data)?;
                world.ensure_writable(node, &view.base)?;
                Self::publish(world, node, Arc::unwrap_or_clone(view.data), view.edits, began)
            })
        });
        self.shared.released.notify_all();
        self.out.send(if commit && outcome.is_ok() { Event::Commit } else { Event::Rollback })?;
        outcome
    }
}
